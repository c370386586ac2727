/** @import {Execution, Output, Session} from "./types.js" */

import { call, hasCode, messageOf, sessionPath } from "./api.js";
import { renderCell } from "./cell.js";
import { arrange, find, setText } from "./dom.js";
import { LiveOutput } from "./live.js";
import { coalesced } from "./tasks.js";

const PAGE = 20;
/** Past this many, the oldest cells leave a page that is following the newest. */
const MAX_FOLLOWED = 200;
/** Output can come before the cell that it belongs to is known, or belong to none. */
const MAX_LIVE = 8;

const scroller = find("section", "transcript");
const list = find("ol", "cells");
const note = find("p", "transcript-note");
const earlier = find("button", "earlier");

let following = true;
let lastScrollTop = 0;

/** Content that shrinks scrolls up too. Noted only once it has grown again, that would pass for the viewer. */
function notePosition() {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  following = atEnd || (following && scroller.scrollTop >= lastScrollTop);
  lastScrollTop = scroller.scrollTop;
}

scroller.addEventListener("scroll", notePosition);

const sizes = new ResizeObserver(() => following && followNewest());
sizes.observe(scroller);
sizes.observe(find("div", "transcript-content"));

export function followNewest() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  notePosition();
}

/** The cells of one session. Reading them neither wakes it nor renews it. */
export class Transcript {
  #session;
  #signal;
  /**
   * A cell is settled unless it is running, or a new kernel may have come of a restore that undid it.
   * @type {Map<number, {version: string, settled: boolean, item: HTMLElement}>}
   */
  #cells = new Map();
  /** @type {Map<string, LiveOutput>} */
  #live = new Map();
  /** The first cell to show, and the first that the daemon may still have. */
  #first;
  #oldest = 1;
  /** Cells up to this one began before the page was watching. */
  #joinedAt;

  /**
   * @param {Session} session
   * @param {AbortSignal} signal
   */
  constructor(session, signal) {
    this.#session = session;
    this.#signal = signal;
    this.#joinedAt = session.executions;
    this.#first = Math.max(1, session.executions - PAGE + 1);
    list.replaceChildren();
    setText(note, "Loading cells…");
    earlier.hidden = true;
    earlier.onclick = () => {
      following = false;
      this.#first = Math.max(this.#oldest, this.#first - PAGE);
      this.#sync();
    };
    followNewest();
  }

  /** @param {Session} session */
  update(session) {
    if (session.generation !== this.#session.generation) {
      for (const cell of this.#cells.values()) cell.settled = false;
    }
    this.#session = session;
    this.#first = Math.min(this.#first, Math.max(1, session.executions - PAGE + 1));
    if (following) this.#first = Math.max(this.#first, session.executions - MAX_FOLLOWED + 1);
    this.#sync();
  }

  /**
   * @param {string} name
   * @param {Output} output
   */
  addOutput(name, output) {
    const targets = output.execution_id ? [this.#liveOutput(output.execution_id)] : this.#live.values();
    for (const target of targets) target.add(name, output);
  }

  /** @param {string} id */
  #liveOutput(id) {
    const live = this.#live.get(id) ?? new LiveOutput();
    this.#live.delete(id);
    this.#live.set(id, live);
    for (const stale of [...this.#live.keys()].slice(0, -MAX_LIVE)) this.#live.delete(stale);
    return live;
  }

  #sync = coalesced(async () => {
    try {
      await this.#load();
    } catch (error) {
      // The page's banner, or the next refresh, deals with these two.
      if (this.#signal.aborted || hasCode(error, "unreachable") || hasCode(error, "session_not_found"))
        return;
      setText(note, `The cells could not be read. ${messageOf(error)}`);
    }
  }, 50);

  async #load() {
    const last = this.#session.executions;
    for (const number of this.#cells.keys()) {
      if (number < this.#first || number > last) this.#cells.delete(number);
    }
    for (let number = last; number >= Math.max(this.#first, this.#oldest); number--) {
      if (!this.#cells.get(number)?.settled) await this.#fetch(number, last);
    }
    this.#signal.throwIfAborted();
    arrange(
      list,
      [...this.#cells].sort(([a], [b]) => a - b).map(([, { item }]) => item),
    );
    earlier.hidden = this.#first <= this.#oldest;
    const forgotten =
      this.#oldest > 1 && earlier.hidden ? "Earlier cells are not in this session's history." : "";
    setText(note, last === 0 ? "No cells yet. They appear here as they run, whoever runs them." : forgotten);
    if (following) notePosition();
  }

  /**
   * @param {number} number
   * @param {number} last
   */
  async #fetch(number, last) {
    try {
      this.#keep(
        await call(sessionPath(this.#session.id, `/executions/${number}`), { signal: this.#signal }),
      );
    } catch (error) {
      if (!hasCode(error, "execution_not_found")) throw error;
      // A cell that failed to begin gives up its number.
      if (number < last || this.#session.status !== "busy") this.#oldest = number + 1;
    }
  }

  /** @param {Execution} execution */
  #keep(execution) {
    const { id, number } = execution;
    const running = execution.status === "running";
    const known = this.#cells.get(number);
    const version = `${id} ${execution.status} ${execution.undone}`;
    if (known?.version === version) {
      known.settled = !running;
      return;
    }
    const live = running ? this.#liveOutput(id) : undefined;
    if (number <= this.#joinedAt) live?.markIncomplete();
    if (!running) this.#live.delete(id);
    this.#cells.set(number, {
      version,
      settled: !running,
      item: renderCell(this.#session.id, execution, live?.element),
    });
  }
}
