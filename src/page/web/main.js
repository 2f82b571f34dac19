// Joins the parts: which chat is open, the message box, and the keys.

import { showAttachments } from "./attachments.js";
import { Chat, chatEvents } from "./chat.js";
import { byId, fitHeight, icon, isComposing, isTouchScreen, restFocus } from "./dom.js";
import "./experts.js";
import * as library from "./library.js";
import { chosenModel, connect, modelEvents, properties } from "./models.js";
import { announce, notify, withdraw } from "./notices.js";
import { preference } from "./preferences.js";
import { changedSamplers } from "./samplers.js";
import { openSettings } from "./settings.js";
import { showSidebar, titleOf, uncover } from "./sidebar.js";
import { editMessage, follow, showGrowth, showTranscript } from "./transcript.js";

const box = byId("prompt");
let blank = new Chat(); // joins the library with its first message
let chat = blank;

const options = () => ({ ...changedSamplers(), model: chosenModel() });

function showContext() {
  const used = chat.messages.findLast((message) => message.context)?.context ?? 0;
  const size = properties.contextSize;
  const [usedText, sizeText] = [used, size].map((tokens) => tokens.toLocaleString("en"));
  byId("context").hidden = !size;
  byId("context-text").textContent = `${usedText} / ${sizeText}`;
  Object.assign(byId("context-meter"), { max: size || 1, high: size * 0.9, value: used });
}

const hasDraft = () => box.value.trim() !== "" || chat.draftImages.length > 0;
const canSend = () => hasDraft() && !chat.readingImages;

function showComposer() {
  showAttachments(chat);
  byId("send").hidden = chat.reply !== null;
  byId("send").disabled = !canSend();
  byId("stop").hidden = chat.reply === null;
  fitHeight(box);
}

function showAddress() {
  const hash = chat === blank ? "" : `#${chat.id}`;
  if (hash !== location.hash) history.replaceState(null, "", hash || "#");
  document.title = chat === blank ? "Hearth" : `${titleOf(chat)} · Hearth`;
}

function show() {
  showAddress();
  byId("main").classList.toggle("empty", !chat.messages.length);
  byId("system-note").hidden = !chat.system.trim();
  byId("system-text").textContent = chat.system.slice(0, 300);
  if (!chat.canUndo) withdraw("discard");
  showTranscript(chat, options);
  showSidebar(chat);
  showComposer();
  showContext();
}

/** Opens the chat that the address names, or a new one. */
function openAddress() {
  blank.system = preference("system");
  chat = library.chats.get(location.hash.slice(1)) ?? blank;
  box.value = chat.draft;
  withdraw("discard");
  show();
  restFocus();
}

function send() {
  const text = box.value;
  if (chat.reply || !canSend()) return;
  box.value = chat.draft = "";
  if (chat === blank) {
    blank = new Chat();
    library.save(chat);
  }
  chat.send(text, options);
  announce("Writing a reply");
  follow();
}

function onChat(type, listener) {
  chatEvents.addEventListener(type, ({ detail }) => detail === chat && listener());
}

chatEvents.addEventListener("change", ({ detail }) => {
  if (library.chats.has(detail.id)) library.save(detail);
  if (detail === chat) show();
});
onChat("edit", show);
onChat("attach", showComposer);
onChat("grow", () => showGrowth(showContext));
onChat("discard", () => notify("discard", "Earlier text was removed.", { actions: { Undo: () => chat.undo() } }));
onChat("replied", () => {
  if (document.activeElement === document.body) restFocus();
  const last = chat.messages.at(-1);
  if (chat.failure || last?.role !== "assistant") return;
  announce(last.content);
  connect(); // the reply may have loaded the model, or come from a server that was restarted
});
modelEvents.addEventListener("change", showContext);
library.libraryEvents.addEventListener("change", () => {
  if (chat === blank || library.chats.has(chat.id)) show();
  else openAddress();
});

box.oninput = () => {
  chat.draft = box.value;
  showComposer();
};
box.onkeydown = (event) => {
  if (isComposing(event)) return;
  const sends = event.ctrlKey || event.metaKey || !(event.shiftKey || isTouchScreen());
  if (event.key === "Enter" && sends) send();
  else if (event.key === "ArrowUp" && !box.value && !chat.reply && !chat.editing) {
    editMessage(chat.messages.findLast(({ role }) => role === "user"));
  } else return;
  event.preventDefault();
};
byId("send").onclick = () => {
  send();
  restFocus();
};
byId("stop").onclick = () => {
  chat.stop();
  restFocus();
};
byId("skip").onclick = () => box.focus();
byId("new-chat").onclick = () => {
  uncover();
  location.hash = "";
  restFocus();
};
byId("open-settings").onclick = byId("system-note").onclick = () => openSettings(chat);
for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));

await library.load();
blank.draft = box.value;
openAddress();
addEventListener("hashchange", openAddress);
addEventListener("keydown", (event) => {
  const isTaken = isComposing(event) || event.target.closest("dialog, .editor");
  if (event.key === "Escape" && !isTaken && !uncover()) chat.stop();
});
addEventListener("beforeunload", (event) => {
  if (library.hasUnsaved() || chat.editing || hasDraft()) event.preventDefault();
});
connect();
