// The messages of the open chat. A message keeps its nodes for as long as it is in the chat.

import { copy } from "./clipboard.js";
import { byId, restFocus } from "./dom.js";
import { MessageView } from "./message.js";

const FRAME_MS = 30;
const RECENT = 20; // messages at the end, whose height must be exact
const NEAR_END = 24; // pixels

const log = byId("log");
const list = byId("messages");
let shownChat = null;
let views = new Map(); // by message
let isFollowing = true;
let lastTop = 0;
let paint = { timer: 0, cost: 0 };

export function follow() {
  isFollowing = true;
  log.scrollTop = log.scrollHeight;
  lastTop = log.scrollTop;
  byId("to-end").hidden = true;
}

/** Only scrolling up lets go of the end: the text also grows between a scroll and its event. */
function noteScroll() {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END;
  isFollowing = isAtEnd || (isFollowing && log.scrollTop >= lastTop);
  lastTop = log.scrollTop;
  byId("to-end").hidden = isFollowing;
}

function keepEnd() {
  noteScroll();
  if (isFollowing && !shownChat?.editing) follow();
}

function placeViews(chat, options) {
  const old = views;
  const viewOf = (message, place) => {
    const view = old.get(message) ?? new MessageView(chat, message, options);
    view.node.classList.toggle("distant", place < chat.messages.length - RECENT);
    return [message, view];
  };
  views = new Map(chat.messages.map(viewOf));
  for (const [message, view] of old) if (!views.has(message)) view.node.remove();
  let next = list.firstChild;
  for (const { node } of views.values()) {
    if (node === next) next = next.nextSibling;
    else list.insertBefore(node, next);
  }
}

export function showTranscript(chat, options) {
  const isAnother = chat !== shownChat;
  shownChat = chat;
  placeViews(chat, options);
  views.get(chat.messages.at(-1))?.update();
  list.classList.toggle("writing", chat.reply !== null);
  list.classList.toggle("editing", chat.editing !== null);
  byId("failure").hidden = !chat.failure;
  byId("failure-text").textContent = chat.failure?.text ?? "";
  if (isAnother) follow();
}

/** Shows the reply's new text soon, and then calls `after`. Painting gets at most a fifth of the time. */
export function showGrowth(after) {
  paint.timer ||= setTimeout(
    () => {
      const start = performance.now();
      views.get(shownChat.reply?.message)?.update();
      after();
      keepEnd();
      paint = { timer: 0, cost: performance.now() - start };
    },
    Math.max(FRAME_MS, 4 * paint.cost),
  );
}

export function editMessage(message) {
  views.get(message)?.edit();
}

log.onscroll = noteScroll;
const resizes = new ResizeObserver(keepEnd);
resizes.observe(log);
resizes.observe(log.firstElementChild);

list.onclick = ({ target }) => {
  const button = target.closest(".code button");
  if (button) copy(button.closest(".code").querySelector("code").textContent, button);
};
byId("to-end").onclick = () => {
  restFocus();
  follow();
};
byId("retry").onclick = () => {
  restFocus();
  shownChat.failure.retry();
};
