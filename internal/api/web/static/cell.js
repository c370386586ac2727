/** @import {Execution, Reply} from "./types.js" */

import { element, icon, setStatus } from "./dom.js";
import { downloadButton } from "./download.js";
import { bytes, counted, duration, legible, moment, plain } from "./format.js";
import { highlight } from "./highlight.js";
import { bounded, display, remark, textBlock } from "./outputs.js";

const MAX_FILES = 12;

/**
 * @param {string} thread
 * @param {Execution} execution
 * @param {HTMLElement} [live] the output of a cell that is running
 */
export function renderCell(thread, execution, live) {
  const outputs =
    live ?? element("div", "outputs", ...(execution.reply ? outputsOf(thread, execution.reply) : []));
  return element(
    "li",
    execution.undone ? "cell undone" : "cell",
    head(execution),
    highlight(bounded(execution.code.trimEnd()), execution.language),
    outputs,
  );
}

/** @param {Execution} execution */
function head({ number, status, language, source, started_at, duration_ms, undone }) {
  const notes = [
    status !== "running" && duration(duration_ms),
    language === "bash" && "Bash",
    source === "notebook" && "From a notebook",
    undone && "Undone by a restore or a rewind",
  ];
  return element(
    "div",
    "cell-head",
    element("span", "number", `Cell ${number}`),
    setStatus(element("span", "status"), status),
    ...notes.flatMap((note) => (note ? element("span", "", note) : [])),
    Object.assign(element("time", "", moment(started_at)), { dateTime: started_at }),
  );
}

/**
 * @param {string} thread
 * @param {Reply} reply
 */
function* outputsOf(thread, reply) {
  // Only the daemon's notice can begin the text: all that a cell wrote comes under a heading.
  const notice = /^NOTICE: (.*)/.exec(reply.text);
  if (notice) yield element("p", "notice", notice[1]);
  if (reply.stdout) yield textBlock("stdout", reply.stdout);
  if (reply.stderr) yield textBlock("stderr", reply.stderr);
  const displays = reply.displays ?? [];
  for (const { data } of displays) yield display(data);
  const shownAlready = displays.some(({ data }) => data["text/plain"] === reply.result);
  if (reply.result && !shownAlready) yield textBlock("result", reply.result);
  if (reply.error) yield failure(reply.error);
  if (reply.truncated) yield remark("The caller's reply was cut to fit its limits.");
  if (reply.files?.length) yield changedFiles(thread, reply.files);
}

/** @param {NonNullable<Reply["error"]>} error */
function failure({ name, value, traceback }) {
  const summary = element("strong", "", plain(bounded(value ? `${name}: ${value}` : name)));
  return element("pre", "failure", summary, `\n${plain(bounded(traceback))}`.trimEnd());
}

/**
 * @param {string} thread
 * @param {NonNullable<Reply["files"]>} files
 */
function changedFiles(thread, files) {
  const buttons = files.slice(0, MAX_FILES).map(({ path, size }) => {
    const name = legible(path.replace(/^\/workspace\//, ""));
    return downloadButton(thread, path, icon("download"), name, element("span", "muted", bytes(size)));
  });
  const more =
    files.length > MAX_FILES ? [remark(`and ${counted(files.length - MAX_FILES, "more file")}`)] : [];
  return element("div", "changed", ...buttons, ...more);
}
