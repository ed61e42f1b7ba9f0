// One question and its reply on the screen.
// A turn is { question, pictures, reasoning, content, note, cut }; `cut` says that the reply is not whole.

import { thumbnail } from "./attachments.js";
import { element } from "./dom.js";
import { showMarkdown } from "./markdown.js";

/** A growing reply is drawn at most this often, and for at most a fifth of the time. */
const FRAME_MILLISECONDS = 50;

export class TurnView {
  #turn;
  #reasoning = element("reasoning");
  #content = element("content");
  #note = element("note");
  #drawn = { reasoning: 0, content: 0 };
  #timer;
  #pause = FRAME_MILLISECONDS;

  constructor(turn) {
    this.#turn = turn;
    const reply = element("assistant", this.#reasoning, this.#content, this.#note);
    const pictures = element("pictures", ...(turn.pictures ?? []).map(thumbnail));
    this.node = element("turn", element("user", pictures, turn.question), reply);
    this.draw();
  }

  draw() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const started = performance.now();
    const { reasoning, content, note, cut } = this.#turn;
    if (reasoning.length > this.#drawn.reasoning) {
      this.#reasoning.append(reasoning.slice(this.#drawn.reasoning));
    }
    if (content.length > this.#drawn.content) showMarkdown(this.#content, content);
    this.#drawn = { reasoning: reasoning.length, content: content.length };
    this.#note.textContent = note;
    this.#note.classList.toggle("cut", cut);
    this.#pause = Math.max(FRAME_MILLISECONDS, 4 * (performance.now() - started));
  }

  drawSoon() {
    this.#timer ??= setTimeout(() => this.draw(), this.#pause);
  }
}
