// A listing wakes and renews the session, so none is made unless the viewer asks.

/** @import {Entry, Listing} from "./types.js" */

import { call, hasCode, messageOf, sessionPath } from "./api.js";
import { button, element, find, icon } from "./dom.js";
import { downloadButton } from "./download.js";
import { attempt, confirmLoss, toast } from "./feedback.js";
import { bytes, counted, legible, moment } from "./format.js";

const table = find("table", "files");
const note = find("p", "files-note");
const crumbs = find("nav", "crumbs");
const picker = find("input", "upload-input");
const uploadButton = find("button", "upload");

/**
 * @param {string} directory
 * @param {string} name
 */
const join = (directory, name) => `${directory === "/" ? "" : directory}/${name}`;

/** The files of one session. */
export class Files {
  #thread;
  #signal;
  #directory = "/workspace";
  #latestRequest = 0;

  /**
   * @param {string} thread
   * @param {AbortSignal} signal
   */
  constructor(thread, signal) {
    this.#thread = thread;
    this.#signal = signal;
    this.#showNote("");
    find("button", "list-files").onclick = () => this.list();
    uploadButton.onclick = () => uploadButton.ariaDisabled !== "true" && picker.click();
    picker.onchange = () => {
      const chosen = [...(picker.files ?? [])];
      picker.value = "";
      attempt(uploadButton, () => this.#upload(chosen, this.#directory).finally(() => this.list()));
    };
  }

  /** Stands in for a listing that would wake the session. */
  showAsleep() {
    this.#showNote("This session is hibernated. Refresh wakes it and lists its files.");
  }

  async list() {
    if (this.#signal.aborted) return;
    const request = ++this.#latestRequest;
    const current = () => request === this.#latestRequest && !this.#signal.aborted;
    this.#showNote("Listing files…");
    try {
      const listing = await this.#read(this.#directory);
      if (current()) this.#show(listing);
    } catch (error) {
      if (current()) note.textContent = messageOf(error);
    }
  }

  /**
   * @param {string} directory
   * @returns {Promise<Listing>}
   */
  #read(directory) {
    return call(sessionPath(this.#thread, "/directory", directory));
  }

  /** @param {string} directory */
  #enter(directory) {
    this.#directory = directory;
    this.list();
    crumbs.focus();
  }

  /** @param {string} text */
  #showNote(text) {
    table.hidden = true;
    note.textContent = text;
    const names = this.#directory.split("/").filter(Boolean);
    const root = Object.assign(
      button(() => this.#enter("/"), "/"),
      { ariaLabel: "Root directory" },
    );
    const steps = names.map((name, i) =>
      button(() => this.#enter(`/${names.slice(0, i + 1).join("/")}`), legible(name)),
    );
    crumbs.replaceChildren(root, ...steps.flatMap((step, i) => (i === 0 ? [step] : ["/", step])));
  }

  /** @param {Listing} listing */
  #show({ entries, truncated }) {
    const rank = (/** @type {Entry} */ entry) => (entry.type === "directory" ? 0 : 1);
    const sorted = entries.toSorted(
      (a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, undefined, { numeric: true }),
    );
    find("tbody", "file-rows").replaceChildren(...sorted.map((entry) => this.#row(entry)));
    table.hidden = entries.length === 0;
    note.textContent = truncated ? "The directory holds more than is listed here." : "";
    if (entries.length === 0) note.textContent = "This directory is empty.";
  }

  /** @param {Entry} entry */
  #row({ name, type, size, modified_at }) {
    const path = join(this.#directory, name);
    const control =
      type === "directory"
        ? button(() => this.#enter(path), icon("folder"), legible(name))
        : downloadButton(this.#thread, path, icon("file"), legible(name));
    const cells = [control, type === "file" ? bytes(size) : type, moment(modified_at)];
    return element("tr", "", ...cells.map((content) => element("td", "", content)));
  }

  /**
   * @param {File[]} chosen
   * @param {string} directory
   */
  async #upload(chosen, directory) {
    const present = await this.#read(directory).catch((error) => {
      if (!hasCode(error, "session_expired") && !hasCode(error, "file_not_found")) throw error;
    });
    const taken = chosen.filter((file) => present?.entries.some(({ name }) => name === file.name));
    const text = `The session already has ${taken.map(({ name }) => legible(name)).join(", ")}.`;
    if (taken.length > 0 && !(await confirmLoss({ title: "Replace files?", text, accept: "Replace" })))
      return;
    for (const file of chosen) {
      if (!this.#signal.aborted) note.textContent = `Uploading ${legible(file.name)} (${bytes(file.size)})…`;
      await call(sessionPath(this.#thread, "/files", join(directory, file.name)), {
        method: "PUT",
        body: file,
      });
    }
    toast(`Uploaded ${counted(chosen.length, "file")}.`);
  }
}
