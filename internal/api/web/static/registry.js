// What the page knows of the sessions. None of these calls wakes or renews one.

/** @import {Session, Usage} from "./types.js" */

import { call, hasCode, sessionPath } from "./api.js";

const MAX_LISTED = 5000;
const MEASURE_EVERY_MS = 4000;

/** @param {Session | undefined} session */
const hasSandbox = (session) => session?.status === "idle" || session?.status === "busy";

export class Registry {
  /** @type {Session[]} */
  sessions = [];
  loaded = false;
  complete = true;
  /** @type {Map<string, Usage & {at: number}>} */
  usage = new Map();

  /** @param {string | null} id */
  get(id) {
    return this.sessions.find((session) => session.id === id);
  }

  /** @param {string | null} chosen a session that must be found, however many there are */
  async load(chosen) {
    /** @type {Session[]} */
    const sessions = [];
    let cursor = "";
    do {
      const page = await call(`v1/sessions?${new URLSearchParams({ limit: "1000", cursor })}`);
      sessions.push(...page.sessions);
      cursor = page.next_cursor;
    } while (cursor && sessions.length < MAX_LISTED);
    if (cursor && chosen && !sessions.some(({ id }) => id === chosen))
      sessions.push(...(await lookUp(chosen)));
    Object.assign(this, { sessions, loaded: true, complete: !cursor });
    for (const id of this.usage.keys()) {
      if (!hasSandbox(this.get(id))) this.usage.delete(id);
    }
  }

  /**
   * Reads one session again, which is far cheaper than listing them all.
   * @param {string} id
   */
  async reload(id) {
    const found = await lookUp(id);
    this.sessions = [...this.sessions.filter((session) => session.id !== id), ...found];
    if (!hasSandbox(found[0])) this.usage.delete(id);
  }

  /** @param {string} id */
  forget(id) {
    this.sessions = this.sessions.filter((session) => session.id !== id);
    this.usage.delete(id);
  }

  /** @param {string} id */
  async measure(id) {
    if (!hasSandbox(this.get(id)) || Date.now() - (this.usage.get(id)?.at ?? 0) < MEASURE_EVERY_MS) return;
    try {
      this.usage.set(id, { ...(await call(sessionPath(id, "/usage"))), at: Date.now() });
    } catch {
      this.usage.delete(id); // better no figure than an old one
    }
  }
}

/**
 * @param {string} id
 * @returns {Promise<Session[]>}
 */
async function lookUp(id) {
  try {
    return [await call(sessionPath(id))];
  } catch (error) {
    if (hasCode(error, "session_not_found")) return [];
    throw error;
  }
}
