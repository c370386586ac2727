/** @import {Session, Usage} from "./types.js" */

import { call, request, sessionPath } from "./api.js";
import { composeFor } from "./composer.js";
import { element, find, setStatus } from "./dom.js";
import { download } from "./download.js";
import { attempt, confirmLoss, toast } from "./feedback.js";
import { Files } from "./files.js";
import { ago, bytes, legible } from "./format.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";

const tabs = [find("button", "transcript-tab"), find("button", "files-tab")];
const panels = [find("div", "transcript-panel"), find("div", "files-panel")];

find("div", "tabs").onkeydown = (event) => {
  if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
  tabs.find((tab) => tab !== event.target)?.focus();
};

/** @param {number} chosen */
function selectTab(chosen) {
  tabs.forEach((tab, i) => {
    Object.assign(tab, { ariaSelected: String(i === chosen), tabIndex: i === chosen ? 0 : -1 });
    panels[i].hidden = i !== chosen;
  });
}

/** The main part of the page, while it shows one session. */
export class SessionView {
  session;
  #closing = new AbortController();
  #transcript;
  #onChange;
  #shownFacts = "";

  /**
   * @param {Session} session
   * @param {(gone?: boolean) => void} onChange asks for the session to be read again
   */
  constructor(session, onChange) {
    this.session = session;
    this.#onChange = onChange;
    this.#transcript = new Transcript(session, this.#closing.signal);
    const files = new Files(session.id, this.#closing.signal);
    Object.assign(find("h1", "session-id"), { textContent: legible(session.id), title: legible(session.id) });
    composeFor(session.id, () => onChange());
    selectTab(0);
    tabs[0].onclick = () => selectTab(0);
    tabs[1].onclick = () => {
      selectTab(1);
      if (this.session.status === "hibernated") files.showAsleep();
      else files.list();
    };
    this.#bind("interrupt", () => this.#interrupt());
    this.#bind("restart", () => this.#restart());
    this.#bind("notebook", () => download(sessionPath(session.id, "/notebook"), `${session.id}.ipynb`));
    this.#bind("delete", () => this.#delete());
  }

  close() {
    this.#closing.abort();
  }

  /** @param {AbortSignal} signal */
  watch(signal) {
    follow(sessionPath(this.session.id, "/output"), AbortSignal.any([signal, this.#closing.signal]), {
      onEvent: (name, output) => this.#transcript.addOutput(name, output),
      onChange: () => {
        this.#transcript.addOutput("omitted", {});
        this.#onChange();
      },
    });
  }

  /**
   * @param {Session} session
   * @param {Usage | undefined} usage
   */
  update(session, usage) {
    this.session = session;
    setStatus(find("span", "session-status"), session.status);
    find("button", "interrupt").disabled = session.status !== "busy";
    this.#showFacts(usage);
    this.#transcript.update(session);
  }

  /** @param {Usage | undefined} usage */
  #showFacts(usage) {
    const { profile, created_at, labels } = this.session;
    const facts = [
      ["", "Memory", usage ? bytes(usage.memory_bytes) : "–"],
      ["", "Disk", usage ? bytes(usage.disk_bytes) : "–"],
      ["", "Profile", profile],
      ["", "Created", ago(created_at)],
      ...Object.entries(labels).map(([name, value]) => ["label", legible(name), legible(value)]),
    ];
    if (this.#shownFacts === JSON.stringify(facts)) return;
    this.#shownFacts = JSON.stringify(facts);
    find("dl", "facts").replaceChildren(
      ...facts.map(([kind, name, value]) =>
        element("div", kind, element("dt", "", name), element("dd", "", value)),
      ),
    );
  }

  /**
   * @param {string} id
   * @param {() => Promise<void>} action
   */
  #bind(id, action) {
    const control = find("button", id);
    control.onclick = () => attempt(control, action);
  }

  async #interrupt() {
    const { interrupted } = await call(sessionPath(this.session.id, "/interrupt"), { method: "POST" });
    if (!interrupted) toast("No cell was running.");
  }

  async #restart() {
    const text = `“${legible(this.session.id)}” loses its variables, and any running cell is stopped. Its files are kept.`;
    if (!(await confirmLoss({ title: "Restart the kernel?", text, accept: "Restart" }))) return;
    await call(sessionPath(this.session.id, "/restart"), { method: "POST" });
    toast("The kernel was restarted.");
    this.#onChange();
  }

  async #delete() {
    const text = `“${legible(this.session.id)}” loses its variables, files and history. This cannot be undone.`;
    if (!(await confirmLoss({ title: "Delete the session?", text, accept: "Delete" }))) return;
    await request(sessionPath(this.session.id), { method: "DELETE" });
    toast("The session was deleted.");
    if (!this.#closing.signal.aborted) this.#onChange(true);
  }
}
