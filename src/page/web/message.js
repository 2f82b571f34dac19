// One message on the page, with its buttons and its editor.

import { copy } from "./clipboard.js";
import { element, fitHeight, iconButton, isComposing, restFocus, textButton } from "./dom.js";
import { thumbnails } from "./images.js";
import { MarkdownView } from "./markdown.js";

function describeReply({ rate, tokens, finish }) {
  const parts = [
    rate && `${rate.toFixed(rate < 100 ? 1 : 0)} tokens/s`,
    tokens && `${tokens.toLocaleString("en")} ${tokens === 1 ? "token" : "tokens"}`,
    finish === "length" && "reached the limit",
    !finish && tokens && "unfinished",
  ];
  return parts.filter(Boolean).join(" · ");
}

function describeWriting({ message, progress }) {
  if (message.content || message.reasoning) return describeReply({ ...message, finish: "writing" });
  return progress > 0 && progress < 1 ? `Reading the chat: ${Math.floor(progress * 100)}%` : "";
}

export class MessageView {
  #chat;
  #message;
  #options;
  #content = new MarkdownView();
  #reasoning = new MarkdownView();
  #summary = element("summary");
  #fold = element("details", { className: "reasoning", ontoggle: () => this.update() }, [
    this.#summary,
    this.#reasoning.node,
  ]);
  #figures = element("span", { className: "figures" });
  #editButton = iconButton("edit", "Edit", () => this.edit());
  #footer;
  #editor = null;

  /** `options` is as for the chat's calls. */
  constructor(chat, message, options) {
    [this.#chat, this.#message, this.#options] = [chat, message, options];
    const isReply = message.role === "assistant";
    const copyButton = iconButton("copy", "Copy", () => copy(message.content, copyButton));
    const changes = element("span", { className: "changes" }, [
      this.#editButton,
      isReply && this.#button("regenerate", "Regenerate", () => chat.regenerate(message, options)),
      this.#button("continue", isReply ? "Continue" : "Answer", () => chat.continue(options)),
      this.#button("delete", "Delete", () => chat.remove(message)),
    ]);
    this.#content.node.dir = "auto";
    const buttons = element("span", { className: "buttons" }, [copyButton, changes]);
    this.#footer = element("footer", {}, [buttons, isReply && this.#figures]);
    this.node = element("article", { className: message.role }, [
      element("h2", { className: "unseen" }, [isReply ? "The model" : "You"]),
      isReply && this.#fold,
      message.images && element("ul", { className: "images" }, thumbnails(message.images)),
      this.#content.node,
      this.#footer,
    ]);
    this.update();
  }

  /** A button that goes away when pressed, and so hands the focus on. */
  #button(name, label, action) {
    return iconButton(name, label, () => {
      restFocus();
      action();
    });
  }

  update() {
    const { content, reasoning, model } = this.#message;
    const { reply, editing } = this.#chat;
    const isWriting = reply?.message === this.#message;
    this.node.ariaBusy = isWriting;
    this.#content.show(content, isWriting);
    this.#fold.hidden = !reasoning;
    this.#summary.textContent = isWriting && !content ? "Thinking…" : "Reasoning";
    if (this.#fold.open) this.#reasoning.show(reasoning, isWriting && !content);
    this.#figures.textContent = isWriting ? describeWriting(reply) : describeReply(this.#message);
    this.#figures.title = model;
    const isEdited = editing?.message === this.#message;
    this.#content.node.hidden = this.#footer.hidden = isEdited;
    if (!isEdited) this.#removeEditor();
    else if (!this.#editor) this.#addEditor(editing);
  }

  edit() {
    this.#chat.edit(this.#message);
    this.update();
    this.#editor.firstChild.focus();
  }

  #removeEditor() {
    this.#editor?.remove();
    this.#editor = null;
  }

  #addEditor(editing) {
    const [chat, message] = [this.#chat, this.#message];
    const box = element("textarea", { value: editing.text, ariaLabel: "Edit the message", dir: "auto", rows: 1 });
    const cancel = () => {
      chat.edit(null);
      this.update();
      this.#editButton.focus();
    };
    const finish = (action) => () => {
      if (chat.reply) return;
      restFocus();
      action();
    };
    const save = finish(() => chat.rewrite(message, box.value));
    const resend = message.role === "user" && finish(() => chat.resend(message, box.value, this.#options));
    box.oninput = () => {
      editing.text = box.value;
      fitHeight(box);
    };
    box.onkeydown = (event) => {
      if (isComposing(event)) return;
      if (event.key === "Escape") cancel();
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) (resend || save)();
    };
    const buttons = element("div", { className: "choices" }, [
      textButton("Cancel", cancel, "quiet"),
      textButton("Save", save, resend ? "commit" : "commit primary"),
      resend && textButton("Save and send", resend, "commit primary"),
    ]);
    this.#editor = element("div", { className: "editor" }, [box, buttons]);
    this.node.append(this.#editor);
    requestAnimationFrame(() => fitHeight(box));
  }
}
