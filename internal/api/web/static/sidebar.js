/** @import {Session, Usage} from "./types.js" */

import { arrange, element, find, setStatus, setText } from "./dom.js";
import { ago, bytes, counted, legible } from "./format.js";

const MAX_ROWS = 200;

const list = find("ul", "sessions");
const filter = find("input", "filter");

/** @type {Map<string, ReturnType<typeof newRow>>} */
let rows = new Map();

/** @param {string} id */
export const linkTo = (id) => `#${new URLSearchParams({ session: id })}`;

/** @param {string} id */
function newRow(id) {
  const [memory, status, used] = [element("span", "memory"), element("span", "status"), element("span", "")];
  const link = element("a", "", element("span", "name", legible(id)), memory, status, used);
  Object.assign(link, { href: linkTo(id), title: legible(id) });
  return { item: element("li", "", link), link, memory, status, used };
}

/** @param {Session} session */
function matchesFilter({ id, status, labels }) {
  const terms = [id, status, ...Object.entries(labels).map((label) => label.join("="))];
  return terms.some((term) => term.toLowerCase().includes(filter.value.trim().toLowerCase()));
}

/**
 * @param {Session} a
 * @param {Session} b
 */
function byActivity(a, b) {
  return (
    Number(b.status === "busy") - Number(a.status === "busy") ||
    Date.parse(b.last_used_at) - Date.parse(a.last_used_at)
  );
}

/**
 * @param {{sessions: Session[], complete: boolean, usage: Map<string, Usage>}} known
 * @param {string | null} chosen
 */
export function showSessions({ sessions, complete, usage }, chosen) {
  const matching = sessions.filter(matchesFilter).sort(byActivity);
  const shown = matching.slice(0, MAX_ROWS).map((session) => {
    const row = rows.get(session.id) ?? newRow(session.id);
    const used = usage.get(session.id);
    row.link.ariaCurrent = String(session.id === chosen);
    setStatus(row.status, session.status);
    setText(row.memory, used ? bytes(used.memory_bytes) : "");
    setText(row.used, ago(session.last_used_at));
    return /** @type {const} */ ([session.id, row]);
  });
  rows = new Map(shown);
  // Rows must not move from under a pointer that is about to click one.
  const items = shown.map(([, row]) => row.item);
  const sameRows = items.length === list.childElementCount && items.every((item) => item.parentNode === list);
  if (!sameRows || !list.matches(":hover")) arrange(list, items);
  setText(find("p", "sessions-note"), noteOn(sessions.length, matching.length));
  setText(
    find("span", "session-count"),
    (complete ? "" : "The first ") + counted(sessions.length, "session"),
  );
}

/**
 * @param {number} all
 * @param {number} matching
 */
function noteOn(all, matching) {
  if (all === 0) return "No sessions yet.";
  if (matching === 0) return "No session matches.";
  return matching > MAX_ROWS ? `Filter to find the other ${(matching - MAX_ROWS).toLocaleString()}.` : "";
}

/** The sessions whose rows are on the screen, which alone are worth measuring. */
export function sessionsInView() {
  return [...rows].flatMap(([id, { item }]) => {
    const { top, bottom } = item.getBoundingClientRect();
    return bottom > 0 && top < innerHeight ? id : [];
  });
}
