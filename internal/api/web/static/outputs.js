// What a cell wrote is shown as text or as an <img>, in which even SVG is inert.

/** @import {Bundle} from "./types.js" */

import { element } from "./dom.js";
import { counted, plain } from "./format.js";

export const MAX_SHOWN_CHARS = 100_000;
const BITMAP_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SOURCE_TYPES = ["text/markdown", "text/latex", "application/json", "text/html"];

/** @param {string} text */
export const remark = (text) => element("p", "remark", text);

/**
 * Keeps the start and the end of a text that would slow the page.
 * @param {string} text
 */
export function bounded(text) {
  if (text.length <= MAX_SHOWN_CHARS) return text;
  const gap = `\n[${counted(text.length - MAX_SHOWN_CHARS, "character")} not shown]\n`;
  return text.slice(0, MAX_SHOWN_CHARS / 2) + gap + text.slice(-MAX_SHOWN_CHARS / 2);
}

/**
 * @param {string} kind
 * @param {string} text
 */
export const textBlock = (kind, text) => element("pre", kind, plain(bounded(text)).trimEnd());

/** @param {unknown} value */
const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

/**
 * A data URL, since a blob's would have this page's origin if opened in a tab.
 * @param {Bundle} bundle
 */
function imageSource(bundle) {
  const type = BITMAP_TYPES.find((bitmap) => typeof bundle[bitmap] === "string");
  if (type) return `data:${type};base64,${bundle[type]}`;
  const svg = bundle["image/svg+xml"];
  if (typeof svg !== "string") return "";
  return `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg.replace(/\p{Surrogate}/gu, "\ufffd"))}`;
}

/**
 * @param {Bundle} bundle
 * @returns {HTMLElement}
 */
export function display(bundle) {
  const text = asText(bundle["text/plain"]);
  const src = imageSource(bundle);
  if (src) {
    const image = Object.assign(element("img", ""), { src, alt: text.slice(0, 200) || "An image" });
    image.onerror = () => image.replaceWith(remark("An image that is damaged."));
    return image;
  }
  const type = SOURCE_TYPES.find((source) => source in bundle);
  const saysNothing = text === "" || text.startsWith("<");
  if (type && saysNothing) {
    return element("div", "", remark(`${type}, shown as text`), textBlock("", asText(bundle[type])));
  }
  return text ? textBlock("", text) : remark("An output that only a notebook can show.");
}
