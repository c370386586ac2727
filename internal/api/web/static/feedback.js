// Questions and messages for the viewer.

import { messageOf } from "./api.js";
import { button, element, find } from "./dom.js";

const TOAST_MS = 4000;
const MAX_TOASTS = 3;

/**
 * @param {string} message
 * @param {boolean} [failure] keeps the message until it is dismissed
 */
export function toast(message, failure = false) {
  const toasts = find("div", "toasts");
  const box = element("div", failure ? "toast failure" : "toast", element("p", "", message));
  const dismiss = button(() => box.remove(), "Dismiss");
  dismiss.className = "quiet";
  box.append(dismiss);
  toasts.append(box);
  if (toasts.childElementCount > MAX_TOASTS) toasts.firstElementChild?.remove();
  if (!failure) setTimeout(() => box.remove(), TOAST_MS);
}

/**
 * Runs what a button does, once at a time, and shows its failure. The button is
 * not disabled outright, as that would take the focus from it.
 * @param {HTMLElement} control
 * @param {() => Promise<void>} action
 */
export async function attempt(control, action) {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = "true";
  try {
    await action();
  } catch (error) {
    toast(messageOf(error), true);
  } finally {
    control.ariaDisabled = null;
  }
}

/**
 * @param {{title: string, text: string, accept: string}} question
 * @param {boolean} withField
 * @returns {Promise<boolean>}
 */
function ask({ title, text, accept }, withField) {
  const dialog = find("dialog", "dialog");
  find("h2", "dialog-title").textContent = title;
  find("p", "dialog-text").textContent = text;
  find("label", "dialog-field").hidden = !withField;
  Object.assign(find("input", "dialog-input"), { value: "", disabled: !withField });
  Object.assign(find("button", "dialog-accept"), {
    textContent: accept,
    className: withField ? "primary" : "danger",
  });
  find("button", "dialog-cancel").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "accept");
  });
}

/** @param {Parameters<typeof ask>[0]} question about something that cannot be undone */
export const confirmLoss = (question) => ask(question, false);

/** Resolves to "" if the viewer cancels. */
export async function askForThread() {
  const text = "A session is a sandbox with its own Python. An agent that uses the same thread id shares it.";
  return (await ask({ title: "New session", text, accept: "Create" }, true))
    ? find("input", "dialog-input").value
    : "";
}
