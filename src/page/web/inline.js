// Markdown within a line or paragraph, in one pass: emphasis, code and links. HTML stays text.

import { element } from "./dom.js";

const MOST_OPEN = 16; // marks that wait for their other half; this bounds both the search and the nesting
const ADDRESS = /\b(?:https?:\/\/|mailto:)[^\s<>[\]`*"]+/.source;
const MARK = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|<br ?\/?>/.source;
const TOKEN = new RegExp(`${MARK}|<${ADDRESS}>|${ADDRESS}`, "g");
const TARGET = /\(<?((?:[^\s()<>]|\([^\s()]*\)){1,2048})>?(?: "[^"\n]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** The nodes and strings for `text`. If it is `growing`, emphasis that has begun is shown before its end arrives. */
export function renderInline(text, growing = false) {
  const line = { text, at: 0, out: [], open: [], codeEnds: findCodeEnds(text) };
  for (;;) {
    TOKEN.lastIndex = line.at;
    const match = TOKEN.exec(text);
    if (!match) break;
    line.out.push(text.slice(line.at, match.index));
    line.at = TOKEN.lastIndex;
    readToken(line, match[0], match.index);
  }
  line.out.push(text.slice(line.at));
  while (growing && line.open.at(-1)?.startsWord) closeEmphasis(line, line.open.at(-1), 3);
  return joinStrings(line.out);
}

function readToken(line, token, start) {
  if (token[0] === "\\") line.out.push(token[1]);
  else if (token[0] === "`") readCode(line, token, start);
  else if ("*_~".includes(token[0])) readEmphasis(line, token, start);
  else if (token === "[" || token === "![") openMark(line, token);
  else if (token === "]") readLink(line);
  else if (token.startsWith("<br")) line.out.push("\n");
  else readAddress(line, token);
}

function joinStrings(items) {
  const joined = [];
  for (const item of items) {
    if (typeof item === "string" && typeof joined.at(-1) === "string") joined[joined.length - 1] += item;
    else if (item) joined.push(item);
  }
  return joined;
}

/** Maps where each run of backticks starts to where the next one of its length does. */
function findCodeEnds(text) {
  const ends = new Map();
  const latest = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    if (latest.has(run.length)) ends.set(latest.get(run.length), index);
    latest.set(run.length, index);
  }
  return ends;
}

function readCode(line, run, start) {
  const end = line.codeEnds.get(start);
  if (end === undefined) {
    line.out.push(run);
    return;
  }
  const code = line.text.slice(line.at, end);
  const isPadded = code.length > 2 && code.startsWith(" ") && code.endsWith(" ");
  line.out.push(element("code", {}, [isPadded ? code.slice(1, -1) : code]));
  line.at = end + run.length;
}

/** A mark goes out as text, and stays so unless it is closed. */
function openMark(line, mark, startsWord = false) {
  if (line.open.length === MOST_OPEN) line.open.shift();
  line.open.push({ mark, startsWord, place: line.out.length });
  line.out.push(mark);
}

/** Takes out what followed an open mark. Marks inside it can no longer be closed. */
function takeInside(line, opener) {
  line.open.length = line.open.indexOf(opener);
  return joinStrings(line.out.splice(opener.place).slice(1));
}

/** Kinder to punctuation than CommonMark, so that `*waves.*Hello` and `**注意：**这` are emphasized. */
function roleOf(text, start, end) {
  const [earlier, before, after] = [text[start - 2] ?? " ", text[start - 1] ?? " ", text[end] ?? " "];
  const isArithmetic = /\d/.test(before) && /\d/.test(after);
  const isPattern = after === "." && WORD.test(text[end + 1] ?? ""); // *.txt
  const isUnderscore = text[start] === "_";
  const followsOpening = /[\s([]/.test(before) || (/["'“‘]/.test(before) && /\s/.test(earlier));
  return {
    opens: !isArithmetic && !isPattern && !/[\s),;]/.test(after) && !(isUnderscore && WORD.test(before)),
    closes: !isArithmetic && !followsOpening && !(isUnderscore && WORD.test(after)),
    startsWord: followsOpening && (WORD.test(after) || /["“]/.test(after)),
  };
}

function readEmphasis(line, run, start) {
  const isMark = run[0] === "~" ? run.length === 2 : run.length <= 3;
  const role = isMark ? roleOf(line.text, start, line.at) : {};
  let left = run.length;
  while (role.closes && left) {
    const opener = line.open.findLast(({ mark }) => mark[0] === run[0]);
    const opensAnother = role.opens && opener?.mark.length + run.length === 3; // as in *a**b**c*
    if (!opener || opensAnother) break;
    left -= closeEmphasis(line, opener, left);
  }
  if (left && role.opens) openMark(line, run.slice(0, left), role.startsWord);
  else line.out.push(run.slice(0, left));
}

/** Closes as much of `opener` as `count` characters can, and returns how many that took. */
function closeEmphasis(line, opener, count) {
  const used = Math.min(2, count, opener.mark.length);
  const tag = opener.mark[0] === "~" ? "del" : used === 2 ? "strong" : "em";
  const node = element(tag, {}, takeInside(line, opener));
  if (opener.mark.length > used) openMark(line, opener.mark.slice(used), opener.startsWord);
  line.out.push(node);
  return used;
}

const isAllowed = (address) => /^(?:https?:\/\/|mailto:)/i.test(address) && URL.canParse(address);

function link(address, children) {
  const { href } = new URL(address);
  const node = element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  for (const inner of node.querySelectorAll("a")) inner.replaceWith(inner.textContent);
  return node;
}

/** An image becomes a link to it, so nothing is fetched. */
function readLink(line) {
  const opener = line.open.findLast(({ mark }) => mark.endsWith("["));
  TARGET.lastIndex = line.at;
  const address = opener && TARGET.exec(line.text)?.[1];
  if (!address || !isAllowed(address)) {
    line.open = line.open.filter((other) => other !== opener);
    line.out.push("]");
    return;
  }
  line.at = TARGET.lastIndex;
  const inside = takeInside(line, opener);
  const label = inside.length ? inside : [address];
  line.out.push(link(address, opener.mark === "![" ? ["Image: ", ...label] : label));
}

/** A bare address ends before the sentence's punctuation, and before a bracket that it did not open. */
function readAddress(line, token) {
  const trailing = token.includes("(") ? ".,;:!?'_~" : ".,;:!?'_~)";
  let end = token.length;
  while (trailing.includes(token[end - 1])) end--;
  const address = token[0] === "<" ? token.slice(1, -1) : token.slice(0, end);
  line.out.push(isAllowed(address) ? link(address, [address]) : token.slice(0, end));
  line.at -= token.length - end;
}
