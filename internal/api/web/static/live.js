/** @import {Output} from "./types.js" */

import { element, setText } from "./dom.js";
import { plain } from "./format.js";
import { display, MAX_SHOWN_CHARS, remark } from "./outputs.js";
import { coalesced } from "./tasks.js";

const MAX_DISPLAYS = 20;
const PAINT_MS = 80;

/** The latest output of a running cell. Its reply replaces this when it ends. */
export class LiveOutput {
  element = element("div", "outputs");
  /** @type {Map<string, {block: HTMLElement, text: string}>} */
  #streams = new Map();
  /** @type {Map<string | symbol, HTMLElement>} */
  #displays = new Map();
  #omitted = remark("Some output is not shown while the cell runs.");

  /**
   * @param {string} name of the event
   * @param {Output} output
   */
  add(name, output) {
    if (name === "stdout" || name === "stderr") this.#write(name, output.text ?? "");
    if (name === "display") this.#show(output.display_id || Symbol(), display(output.data ?? {}));
    if (name === "clear") this.#keepDisplays(0);
    if (name === "omitted") this.markIncomplete();
  }

  markIncomplete() {
    this.element.prepend(this.#omitted);
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  #write(name, text) {
    const stream = this.#streams.get(name) ?? {
      block: this.element.appendChild(element("pre", name)),
      text: "",
    };
    this.#streams.set(name, stream);
    stream.text += text;
    if (stream.text.length > 2 * MAX_SHOWN_CHARS) {
      stream.text = stream.text.slice(-MAX_SHOWN_CHARS);
      this.markIncomplete();
    }
    this.#paint();
  }

  #paint = coalesced(() => {
    for (const { block, text } of this.#streams.values()) {
      setText(block, plain(text).trimEnd());
      block.scrollTop = block.scrollHeight;
    }
  }, PAINT_MS);

  /**
   * @param {string | symbol} id
   * @param {HTMLElement} shown
   */
  #show(id, shown) {
    const earlier = this.#displays.get(id);
    if (earlier) earlier.replaceWith(shown);
    else this.element.append(shown);
    this.#displays.set(id, shown);
    if (this.#displays.size > MAX_DISPLAYS) this.markIncomplete();
    this.#keepDisplays(MAX_DISPLAYS);
  }

  /** @param {number} count of the latest */
  #keepDisplays(count) {
    for (const [id, shown] of this.#displays) {
      if (this.#displays.size <= count) return;
      shown.remove();
      this.#displays.delete(id);
    }
  }
}
