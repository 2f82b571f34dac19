// Markdown's blocks, as DOM nodes. Each line is read a bounded number of times, by patterns that cannot backtrack far.
//
// A reader takes a cursor, { lines, at, depth, growing }. If its kind of block starts there, it moves the cursor past
// the block and returns the node.

import { element, iconButton, patch } from "./dom.js";
import { renderInline } from "./inline.js";

const DEEPEST = 12; // quotes and lists inside each other; deeper ones stay text
const MOST_COLUMNS = 64;
const FENCE = /^( *)(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) /;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-+*]|(\d{1,9})[.)])(?: {1,4}|$)/;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));
const isRule = (line) => /^(?:---+|\*\*\*+|___+)$/.test(line.replaceAll(" ", ""));
const withoutReturn = (line) => (line.endsWith("\r") ? line.slice(0, -1) : line);
const isGrowing = (cursor) => cursor.growing && cursor.at === cursor.lines.length;

function matchFence(line) {
  const fence = FENCE.exec(line);
  return fence && !line.includes("`", fence[0].length) ? fence : null;
}

function readFence(cursor) {
  const { lines } = cursor;
  const fence = matchFence(lines[cursor.at]);
  if (!fence) return null;
  const [opening, indent, marks] = fence;
  const language = lines[cursor.at++].slice(opening.length).trim();
  const closes = (line) => indentOf(line) < indent.length + 4 && line.trim().startsWith(marks);
  const code = [];
  while (cursor.at < lines.length) {
    const line = lines[cursor.at++];
    if (closes(line) && /^(?:`+|~+)$/.test(line.trim())) break;
    code.push(outdent(line, indent.length));
  }
  const caption = element("figcaption", {}, [element("span", {}, [language]), iconButton("copy", "Copy code")]);
  const text = element("pre", { tabIndex: 0 }, [element("code", {}, [code.join("\n")])]);
  return element("figure", { className: "code" }, [caption, text]);
}

/** The page's own headings take the first two levels. */
function readHeading(cursor) {
  const heading = HEADING.exec(cursor.lines[cursor.at]);
  if (!heading) return null;
  const text = cursor.lines[cursor.at++].slice(heading[0].length).trim();
  return element(`h${Math.min(heading[1].length + 2, 6)}`, {}, renderInline(text, isGrowing(cursor)));
}

function readRule(cursor) {
  if (!isRule(cursor.lines[cursor.at])) return null;
  cursor.at++;
  return element("hr");
}

function renderInside(cursor, lines) {
  const blocks = readBlocks({ lines, at: 0, depth: cursor.depth + 1, growing: isGrowing(cursor) });
  return blocks.map(({ node }) => node);
}

function readQuote(cursor) {
  if (cursor.depth === DEEPEST) return null;
  const inside = [];
  while (QUOTE.test(cursor.lines[cursor.at] ?? "")) inside.push(cursor.lines[cursor.at++].replace(QUOTE, ""));
  return inside.length ? element("blockquote", {}, renderInside(cursor, inside)) : null;
}

/** A roleplay action with spaces inside its asterisks, `* sighs *`, is no bullet. */
function matchItem(line = "") {
  const isAction = line.startsWith("* ") && line.trimEnd().endsWith(" *");
  return isAction || isRule(line) ? null : ITEM.exec(line);
}

/** An item owns the lines indented by a tab, or by two more than its marker: models seldom line them up. */
function readItem(cursor, [marker, indent]) {
  const { lines } = cursor;
  const inside = [lines[cursor.at++].slice(marker.length)];
  for (; cursor.at < lines.length; cursor.at++) {
    const line = lines[cursor.at];
    if (line.startsWith("\t")) inside.push(line.slice(1));
    else if (isBlank(line) || indentOf(line) >= indent.length + 2) inside.push(outdent(line, marker.length));
    else break;
  }
  return element("li", {}, renderInside(cursor, inside));
}

function readList(cursor) {
  let item = cursor.depth < DEEPEST && matchItem(cursor.lines[cursor.at]);
  if (!item) return null;
  const number = item[2];
  const list = number ? element("ol", { start: Number(number) }) : element("ul");
  for (; item && !item[2] === !number; item = matchItem(cursor.lines[cursor.at])) list.append(readItem(cursor, item));
  return list;
}

function splitCells(line) {
  const cells = line.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

const isRow = (line = "") => line.includes("|") && splitCells(line).length <= MOST_COLUMNS;

/** The alignment of each column, if a table starts at the cursor. */
function matchTable({ lines, at }) {
  if (!isRow(lines[at]) || !isRow(lines[at + 1])) return null;
  const rules = splitCells(lines[at + 1]);
  if (!rules.length || rules.length !== splitCells(lines[at]).length) return null;
  if (!rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  return rules.map((rule) => (!rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right"));
}

function readTable(cursor) {
  const alignments = matchTable(cursor);
  if (!alignments) return null;
  const row = (tag, line) => {
    const cell = (text, column) => element(tag, { className: alignments[column] ?? "left" }, renderInline(text));
    return element("tr", {}, splitCells(line).map(cell));
  };
  const head = element("thead", {}, [row("th", cursor.lines[cursor.at])]);
  const body = element("tbody");
  for (cursor.at += 2; isRow(cursor.lines[cursor.at]); cursor.at++) body.append(row("td", cursor.lines[cursor.at]));
  return element("div", { className: "table", tabIndex: 0 }, [element("table", {}, [head, body])]);
}

function endsParagraph(cursor) {
  const line = cursor.lines[cursor.at] ?? "";
  if (isBlank(line) || matchFence(line) || HEADING.test(line) || isRule(line)) return true;
  return QUOTE.test(line) || matchItem(line) || matchTable(cursor);
}

/** Line breaks and indentation are kept, as in a chat, but not the lone space that starts many a reply. */
function readParagraph(cursor) {
  const lines = [];
  do lines.push(cursor.lines[cursor.at++].replace(/^ (?! )/, "").trimEnd());
  while (!endsParagraph(cursor));
  return element("p", {}, renderInline(lines.join("\n"), isGrowing(cursor)));
}

const READERS = [readFence, readHeading, readRule, readQuote, readList, readTable, readParagraph];

/** Each block's node and first line. */
function readBlocks(cursor) {
  const blocks = [];
  while (cursor.at < cursor.lines.length) {
    const line = cursor.at;
    if (isBlank(cursor.lines[line])) {
      cursor.at++;
      continue;
    }
    let node = null;
    for (const read of READERS) node ??= read(cursor);
    blocks.push({ node, line });
  }
  return blocks;
}

/** Shows a text in `node`. When the text has only grown, just its last blocks are read again. */
export class MarkdownView {
  node = element("div", { className: "prose" });
  #text = "";
  #growing = false;
  #settledLength = 0; // the text before this has its final nodes
  #settledNode = null; // the last of them

  show(text, growing = false) {
    if (text === this.#text && growing === this.#growing) return;
    if (!text.startsWith(this.#text)) [this.#settledLength, this.#settledNode] = [0, null];
    [this.#text, this.#growing] = [text, growing];

    const lines = text.slice(this.#settledLength).split("\n");
    const blocks = readBlocks({ lines: lines.map(withoutReturn), at: 0, depth: 0, growing });
    const nodes = blocks.map(({ node }) => node);
    patch(this.node, this.#firstUnsettled(), nodes);

    // Where a block ends depends on at most the first two lines of the next, so it is final once they are whole.
    const count = blocks.findLastIndex(({ line }) => line + 2 < lines.length);
    for (let i = 0; i < count; i++) this.#settledNode = this.#firstUnsettled();
    for (const line of lines.slice(0, count > 0 ? blocks[count].line : 0)) this.#settledLength += line.length + 1;
  }

  #firstUnsettled() {
    return this.#settledNode ? this.#settledNode.nextSibling : this.node.firstChild;
  }
}
