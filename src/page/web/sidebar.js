// The list of chats: beside the page on a wide screen, and over it on a narrow one.

import { byId, element, iconButton } from "./dom.js";
import * as library from "./library.js";
import { notify, withdraw } from "./notices.js";

const narrow = matchMedia("(max-width: 52rem)");
const toggle = byId("toggle-sidebar");
let current = null;
let shownKey = "";

function setOpen(isOpen) {
  const hadFocus = byId("sidebar").contains(document.activeElement);
  byId("sidebar").hidden = !isOpen;
  toggle.ariaExpanded = isOpen;
  byId("main").inert = isOpen && narrow.matches;
  byId("scrim").hidden = !byId("main").inert;
  if (byId("main").inert) byId("close-sidebar").focus();
  else if (hadFocus && !isOpen) toggle.focus();
}

/** Closes the list if it covers the page, and returns whether it did. */
export function uncover() {
  const covers = byId("main").inert;
  if (covers) setOpen(false);
  return covers;
}

export const titleOf = (chat) => chat.title || "New chat";

function remove(chat) {
  library.remove(chat);
  if (!uncover()) byId("new-chat").focus();
  const restore = () => {
    withdraw("deleted");
    library.save(chat);
    location.hash = chat.id;
  };
  notify("deleted", `Deleted “${titleOf(chat)}”.`, { actions: { Undo: restore } });
}

function row(chat) {
  const ariaCurrent = chat === current ? "page" : null;
  return element("li", {}, [
    element("a", { href: `#${chat.id}`, ariaCurrent, dir: "auto", onclick: () => void uncover() }, [titleOf(chat)]),
    iconButton("delete", `Delete chat: ${titleOf(chat)}`, () => remove(chat)),
  ]);
}

export function showSidebar(chat = current) {
  current = chat;
  const words = byId("search").value.trim().toLowerCase();
  const has = (text) => text.toLowerCase().includes(words);
  const matches = ({ title, messages }) => has(title) || messages.some(({ content }) => has(content));
  const found = [...library.chats.values()].filter(matches).sort((a, b) => b.updated - a.updated);
  byId("no-chats").textContent = found.length ? "" : words ? "No chat has those words." : "Chats stay in this browser.";

  const key = JSON.stringify([current.id, found.map(({ id, title }) => [id, title])]);
  if (key !== shownKey) byId("chats").replaceChildren(...found.map(row));
  shownKey = key;
}

toggle.onclick = () => setOpen(byId("sidebar").hidden);
byId("close-sidebar").onclick = byId("scrim").onclick = () => setOpen(false);
byId("search").oninput = () => showSidebar();
byId("export").onclick = library.exportChats;
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = async ({ target }) => {
  uncover();
  for (const file of target.files) await library.importChats(file);
  target.value = "";
};
narrow.onchange = () => setOpen(!narrow.matches);
narrow.onchange();
