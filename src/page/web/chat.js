// One conversation and all that can be done to it. It knows nothing of the DOM or of storage.

import { makeMessage, newId, toRecord } from "./format.js";
import { streamChat } from "./server.js";

const CHECKPOINT_MS = 3000;
const TITLE_LENGTH = 60;

/** Events whose `detail` is the chat:
 *   "change"      something that is saved has changed
 *   "grow"        the reply has more text, or its prompt has been read further
 *   "replied"     the reply has ended, well or not
 *   "edit"        an editor has opened or closed
 *   "attach"      the draft's images have changed
 *   "discard"     messages were taken out, which `undo` takes back */
export const chatEvents = new EventTarget();

const titleFor = (text) => [...text.trim().slice(0, 1000).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
const lengthOf = (message) => message.content.length + message.reasoning.length;

function toParts(text, images) {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

function toRequest({ role, content: text, images, reasoning }) {
  const content = images ? toParts(text, images) : text;
  return reasoning ? { role, content, reasoning_content: reasoning } : { role, content };
}

function applyChunk(reply, { choices, model, timings, prompt_progress: progress }) {
  const { message } = reply;
  const { delta, finish_reason: finish } = choices?.[0] ?? {};
  message.content += delta?.content ?? "";
  message.reasoning += delta?.reasoning_content ?? "";
  message.finish = finish ?? message.finish;
  message.model = model ?? message.model;
  if (progress?.total) reply.progress = progress.processed / progress.total;
  if (timings?.predicted_n) {
    message.tokens = reply.earlierTokens + timings.predicted_n;
    message.rate = timings.predicted_per_second;
    message.context = (timings.cache_n ?? 0) + timings.prompt_n + timings.predicted_n;
  }
}

export class Chat {
  id = newId();
  revision = 0; // of the stored record that this one descends from
  title = "";
  system = "";
  updated = 0;
  messages = []; // replaced at each change; only the message being written changes in place

  draft = "";
  draftImages = []; // data URLs; replaced at each change
  readingImages = 0; // sets of files on their way there
  editing = null; // { message, text }
  reply = null; // { message, before, progress, earlierTokens, controller } while one is written
  failure = null; // { text, retry } if the last one failed
  #beforeDiscard = null;

  constructor(fields) {
    Object.assign(this, fields);
  }

  #emit(type) {
    chatEvents.dispatchEvent(new CustomEvent(type, { detail: this }));
  }

  change(fields) {
    Object.assign(this, fields, { updated: Date.now() });
    this.#emit("change");
  }

  #setMessages(messages, discards = false) {
    this.#beforeDiscard = discards ? this.messages : null;
    if (!messages.includes(this.editing?.message)) this.editing = null;
    this.change({ messages, failure: null });
    if (discards) this.#emit("discard");
  }

  /** Takes the fields that another tab saved. Messages that are the same keep their identity. */
  adopt(fields) {
    const same = (message, i) => JSON.stringify(message) === JSON.stringify(this.messages[i]);
    const messages = fields.messages.map((message, i) => (same(message, i) ? this.messages[i] : message));
    Object.assign(this, fields, { messages, failure: null });
    this.#beforeDiscard = null;
  }

  /** Until a reply has some text, the messages that it would replace are the ones to keep. */
  get record() {
    const isWaiting = this.reply && lengthOf(this.reply.message) === 0;
    return toRecord({ ...this, messages: isWaiting ? this.reply.before : this.messages });
  }

  get canUndo() {
    return this.#beforeDiscard !== null;
  }

  undo() {
    if (this.canUndo) this.#setMessages(this.#beforeDiscard);
  }

  setDraftImages(images) {
    this.draftImages = images;
    this.#emit("attach");
  }

  setReadingImages(change) {
    this.readingImages += change;
    this.#emit("attach");
  }

  /** Opens a message's editor, or with null closes it. */
  edit(message) {
    this.editing = message && { message, text: message.content };
    this.#emit("edit");
  }

  remove(message) {
    const others = this.messages.filter((other) => other !== message);
    this.#setMessages(others, true);
  }

  rewrite(message, content) {
    this.#setMessages(this.messages.with(this.messages.indexOf(message), { ...message, content }));
  }

  // The calls that ask for a reply take `options`, a function that gives the request's other fields.

  /** The draft's images go with it. */
  send(content, options) {
    const message = makeMessage({ role: "user", content, images: this.draftImages });
    this.draftImages = [];
    this.title ||= titleFor(content) || "An image";
    this.#setMessages([...this.messages, message]);
    this.continue(options);
  }

  /** Gives a user's message this content, and answers it in place of all that followed. */
  resend(message, content, options) {
    const original = this.messages;
    this.rewrite(message, content);
    this.#write(this.messages.slice(0, original.indexOf(message) + 1), null, options, original);
  }

  regenerate(message, options) {
    this.#write(this.messages.slice(0, this.messages.indexOf(message)), null, options);
  }

  /** Lengthens a last message that is the model's, and answers one that is the user's. */
  continue(options) {
    const last = this.messages.at(-1);
    if (last.role === "user") this.#write(this.messages, null, options);
    else this.#write(this.messages.slice(0, -1), last, options);
  }

  stop() {
    this.reply?.controller.abort();
  }

  /** Writes a reply after `history`, going on from `start` if there is one. If none comes, nothing is lost.
   * If it takes the place of other messages, `undo` leads back to `original`. */
  async #write(history, start, options, original = this.messages) {
    const before = this.messages;
    const message = makeMessage({ ...start, role: "assistant", finish: "" });
    const system = this.system.trim() ? [{ role: "system", content: this.system }] : [];
    const messages = [...system, ...history, ...(start ? [start] : [])].map(toRequest);
    this.reply = { message, before, progress: 0, earlierTokens: message.tokens, controller: new AbortController() };
    this.#setMessages([...history, message]);

    let problem = await this.#receive({ ...options(), messages });
    const isStopped = this.reply.controller.signal.aborted;
    Object.assign(message, makeMessage(message));
    this.reply = null;

    const isFruitless = lengthOf(message) === (start ? lengthOf(start) : 0);
    if (isFruitless) {
      problem ??= start ? "The model had nothing to add." : "The model ended its reply without a word.";
      this.messages = before;
    } else if (!start && before.length > history.length) this.#beforeDiscard = original;
    const retry = () => (isFruitless ? this.#write(history, start, options, original) : this.continue(options));
    this.change({ failure: problem && !isStopped ? { text: problem, retry } : null });
    this.#emit("replied");
    if (this.canUndo) this.#emit("discard");
  }

  /** Resolves to what went wrong, if anything did. */
  async #receive(fields) {
    let checkpoint = Date.now();
    try {
      for await (const chunk of streamChat(fields, this.reply.controller.signal)) {
        applyChunk(this.reply, chunk);
        this.#emit("grow");
        if (Date.now() - checkpoint < CHECKPOINT_MS) continue;
        checkpoint = Date.now();
        this.change({});
      }
      return null;
    } catch (error) {
      return error.message;
    }
  }
}
