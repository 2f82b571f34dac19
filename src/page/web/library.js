// All chats, kept in step with the database and with other tabs.
//
// A record is replaced only by a chat that descends from it. When two tabs change one chat, the later one becomes a
// copy. A record that cannot be read is left alone, and a chat that cannot be saved stays in memory, with a warning.

import { Chat } from "./chat.js";
import * as database from "./database.js";
import { element } from "./dom.js";
import { fromFile, fromRecord, newId, toFile } from "./format.js";
import { notify, warn, withdraw } from "./notices.js";

const LARGEST_IMPORT_MIB = 256;
const NOT_SAVED = "Changes are not saved, and will be lost with this tab";

export const chats = new Map(); // by id
/** Sends "change" when a chat comes, goes, gets a new id or is changed by another tab. */
export const libraryEvents = new EventTarget();

const otherTabs = new BroadcastChannel("hearth.chats");
const unsaved = new Set();
const waiting = new Set(); // those of them whose save has not begun
let deletions = 0; // that are under way
let unreadable = [];
let queue = Promise.resolve();

const changed = () => libraryEvents.dispatchEvent(new Event("change"));
const count = (number) => (number === 1 ? "1 chat" : `${number} chats`);
const reasonFor = (error) => (error.name === "QuotaExceededError" ? "the browser's storage is full" : error.message);

/** Runs this tab's work on the database in order. `failure` starts the warning if it fails, and is its topic. */
function enqueue(failure, work) {
  queue = queue.then(work).catch((error) => {
    warn(failure, `${failure}: ${reasonFor(error)}`, { Export: exportChats });
  });
  return queue;
}

async function enqueueDeletion(failure, work) {
  deletions++;
  await enqueue(failure, work);
  deletions--;
}

export const hasUnsaved = () => unsaved.size + deletions > 0 || [...chats.values()].some((chat) => chat.reply);

export function load() {
  return enqueue("Saved chats cannot be read", async () => {
    for (const record of await database.readAll()) {
      const fields = fromRecord(record);
      if (fields) chats.set(fields.id, new Chat(fields));
      else unreadable.push(record);
    }
    if (!unreadable.length) return;
    const text = `${count(unreadable.length)} cannot be read: damaged, or saved by a newer Hearth. Nothing was deleted.`;
    warn("unreadable", text, { Export: exportChats, Delete: removeUnreadable });
  });
}

function removeUnreadable() {
  if (!confirm(`Delete the ${count(unreadable.length)} that cannot be read, for good?`)) return;
  enqueueDeletion("They were not deleted", async () => {
    for (const { id } of unreadable) await database.remove(id);
    unreadable = [];
    withdraw("unreadable");
  });
}

async function write(chat) {
  const revision = chat.revision + 1;
  if (await database.write({ ...chat.record, revision }, (stored) => fromRecord(stored)?.revision === chat.revision)) {
    chat.revision = revision;
    otherTabs.postMessage(chat.id);
    return;
  }
  refresh(chat.id);
  chats.delete(chat.id);
  Object.assign(chat, { id: newId(), revision: 0, title: `${chat.title} (copy)` });
  chats.set(chat.id, chat);
  changed();
  notify("conflict", "Another tab changed this chat too. Both versions are kept, and this one is now a copy.");
  await write(chat);
}

/** Also tries again with any chat that could not be saved before. */
function saveUnsaved() {
  return enqueue(NOT_SAVED, async () => {
    if (!unsaved.size) return;
    let failure = null;
    for (const chat of unsaved) {
      waiting.delete(chat);
      try {
        await write(chat);
        if (!waiting.has(chat)) unsaved.delete(chat);
      } catch (error) {
        failure = error; // a smaller chat may still fit
      }
    }
    if (failure) throw failure;
    withdraw(NOT_SAVED);
  });
}

function add(chat) {
  chats.set(chat.id, chat);
  unsaved.add(chat);
  waiting.add(chat);
}

export function save(chat) {
  add(chat);
  saveUnsaved();
}

export function remove(chat) {
  chat.stop();
  chats.delete(chat.id);
  unsaved.delete(chat);
  changed();
  enqueueDeletion("The chat was not deleted", async () => {
    await database.remove(chat.id);
    otherTabs.postMessage(chat.id);
  });
  saveUnsaved();
}

/** Takes what another tab saved, unless this tab is changing the same chat. */
function refresh(id) {
  enqueue("A chat from another tab cannot be read", async () => {
    const record = await database.read(id);
    const fields = fromRecord(record);
    const chat = chats.get(id);
    if (chat && (unsaved.has(chat) || chat.reply || chat.editing)) return;
    if (!record) chats.delete(id);
    else if (fields && chat) chat.adopt(fields);
    else if (fields) chats.set(id, new Chat(fields));
    changed();
  });
}

otherTabs.onmessage = ({ data }) => refresh(data);

/** The file has every chat, even those that are unsaved or unreadable. */
export function exportChats() {
  const records = [...chats.values()].map((chat) => chat.record);
  const href = URL.createObjectURL(new Blob([toFile([...records, ...unreadable])], { type: "application/json" }));
  element("a", { href, download: `hearth-chats-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Never replaces a chat. Returns a sentence on what was done. */
function addRecords(records) {
  const contents = ({ title, system, messages }) => JSON.stringify([title, system, messages]);
  const known = new Set([...chats.values()].map(contents));
  const readable = records.map(fromRecord).filter(Boolean);
  const fresh = readable.filter((fields) => !known.has(contents(fields)));
  for (const fields of fresh) add(new Chat({ ...fields, id: newId(), revision: 0 }));
  const [repeats, damaged] = [readable.length - fresh.length, records.length - readable.length];
  const parts = [
    `Imported ${count(fresh.length)}`,
    repeats && `${repeats} already here`,
    damaged && `${damaged} could not be read`,
  ];
  return `${parts.filter(Boolean).join("; ")}.`;
}

export async function importChats(file) {
  try {
    if (file.size > LARGEST_IMPORT_MIB * 2 ** 20) throw new Error(`it is over ${LARGEST_IMPORT_MIB} MiB`);
    const summary = addRecords(fromFile(await file.text()));
    changed();
    await saveUnsaved();
    notify("import", summary);
  } catch (error) {
    warn("import", `${file.name} was not imported: ${error.message}`);
  }
}
