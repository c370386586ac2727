import { request, sessionPath } from "./api.js";
import { button, element } from "./dom.js";
import { attempt } from "./feedback.js";
import { legible } from "./format.js";

const SAVE_GRACE_MS = 60_000;

/**
 * @param {string} route
 * @param {string} name to save it under
 */
export async function download(route, name) {
  const content = await (await request(route)).blob();
  // A blob has this page's origin, so its type must be one that no browser renders.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(element("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_GRACE_MS);
}

/**
 * @param {string} thread
 * @param {string} path
 * @param {...(Node | string)} content
 */
export function downloadButton(thread, path, ...content) {
  const name = path.slice(path.lastIndexOf("/") + 1);
  const control = button(
    () => attempt(control, () => download(sessionPath(thread, "/files", path), name)),
    ...content,
  );
  control.ariaLabel = control.title = `Download ${legible(name)}`;
  return control;
}
