// The box that runs a cell. The cell reaches the transcript as any other does.

import { request, sessionPath } from "./api.js";
import { find } from "./dom.js";
import { attempt } from "./feedback.js";
import { followNewest } from "./transcript.js";

const form = find("form", "composer");
const box = find("textarea", "code");

/**
 * Unsent code by thread, so that none is lost or run in the wrong session.
 * @type {Map<string, string>}
 */
const drafts = new Map();
let thread = "";

/** @param {string} code */
function setDraft(code) {
  if (code) drafts.set(thread, code);
  else drafts.delete(thread);
  if (box.value !== code) box.value = code;
  box.rows = code.split("\n").length;
}

box.oninput = () => setDraft(box.value);

box.onkeydown = (event) => {
  if (event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey) && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
};

/**
 * @param {string} id
 * @param {() => void} onChange
 */
export function composeFor(id, onChange) {
  thread = id;
  setDraft(drafts.get(id) ?? "");
  const run = find("button", "run");
  run.ariaDisabled = null;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim()) attempt(run, () => execute(id, box.value).finally(onChange));
  };
}

/**
 * @param {string} id
 * @param {string} code
 */
async function execute(id, code) {
  setDraft("");
  followNewest();
  // With a key, closing the tab does not interrupt the cell.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const json = { code, language: find("select", "language").value, observe: true, idempotency_key: key };
  try {
    await (
      await request(sessionPath(id, "/execute"), { method: "POST", json, headers: { Accept: "text/plain" } })
    ).text();
  } catch (error) {
    drafts.set(id, [code, drafts.get(id)].filter(Boolean).join("\n"));
    setDraft(drafts.get(thread) ?? "");
    throw error;
  }
}
