// Keeps the page in step with the daemon. Events only say when to look again,
// and a slow poll covers those that are missed or happen on another replica.

import { call, hasCode, messageOf, sessionPath } from "./api.js";
import { find, setText } from "./dom.js";
import { askForThread, attempt, toast } from "./feedback.js";
import { legible } from "./format.js";
import { Registry } from "./registry.js";
import { SessionView } from "./session.js";
import { linkTo, sessionsInView, showSessions } from "./sidebar.js";
import { fragment, signIn, signOut } from "./signin.js";
import { follow } from "./stream.js";
import { coalesced } from "./tasks.js";

/** The list shows another replica's sessions as they were last saved, which can be before their event. */
const STORE_LAG_MS = 500;
const POLL_MS = 5000;
const LIST_PAUSE_MS = 1000;
const SESSION_PAUSE_MS = 100;

const app = find("div", "app");
const registry = new Registry();
let watching = new AbortController();
/** @type {SessionView | undefined} */
let view;

const chosenId = () => fragment().get("session");

/** Reads take turns, so that an older answer never replaces a newer one. */
let reading = Promise.resolve();

/** @param {() => Promise<void>} read */
function refresh(read) {
  reading = reading.then(() => readAndRender(read)).catch(reportError);
  return reading;
}

/** @param {() => Promise<void>} read */
async function readAndRender(read) {
  const banner = find("p", "trouble");
  try {
    await read();
    banner.hidden = true;
  } catch (error) {
    if (hasCode(error, "unauthorized")) return signOut("The daemon no longer accepts that key.");
    setText(banner, `${messageOf(error)} Trying again…`);
    banner.hidden = false;
    return;
  }
  render();
  measure();
}

const refreshList = coalesced(() => refresh(() => registry.load(chosenId())), LIST_PAUSE_MS);

const refreshChosen = coalesced(async () => {
  const id = view?.session.id;
  if (id) await refresh(() => registry.reload(id));
}, SESSION_PAUSE_MS);

const measure = coalesced(async () => {
  for (const id of new Set([chosenId() ?? "", ...sessionsInView()])) await registry.measure(id);
  render();
}, LIST_PAUSE_MS);

function render() {
  const id = chosenId();
  app.classList.toggle("chosen", id !== null);
  document.title = id === null ? "kernelboxd" : `${legible(id)} – kernelboxd`;
  if (!registry.loaded) return;
  showSessions(registry, id);
  const session = registry.get(id);
  if (view && (view.session.id !== id || view.session.created_at !== session?.created_at)) {
    view.close();
    view = undefined;
  }
  find("div", "session").hidden = !session;
  find("div", "welcome").hidden = Boolean(session);
  if (!session) return showWelcome(id);
  if (!view) {
    view = new SessionView(session, (gone) => (gone ? leave(session.id) : refreshChosen()));
    view.watch(watching.signal);
  }
  view.update(session, registry.usage.get(session.id));
}

/** @param {string} id of a session that has been deleted */
function leave(id) {
  registry.forget(id);
  if (chosenId() === id) location.hash = "";
  render();
}

/** @param {string | null} missing */
function showWelcome(missing) {
  const empty = missing === null && registry.sessions.length === 0;
  let [title, text] = [
    "Choose a session",
    "Watch its cells as they run, look at its files, or run code beside the agent.",
  ];
  if (empty)
    [title, text] = ["No sessions yet", "A session begins when an agent first runs code. To try one now:"];
  if (missing !== null)
    [title, text] = [
      "No such session",
      `“${legible(missing)}” was deleted, or has not begun. It will appear here if it does.`,
    ];
  setText(find("h1", "welcome-title"), title);
  setText(find("p", "welcome-text"), text);
  find("pre", "welcome-example").hidden = !empty;
}

/** A browser allows six connections to a host, so a hidden tab gives up its streams. */
function watchWhileVisible() {
  watching.abort();
  if (document.hidden) return;
  watching = new AbortController();
  view?.watch(watching.signal);
  follow("v1/events", watching.signal, {
    onChange: refreshList,
    onEvent(name, { session }) {
      if (name === "session.deleted") {
        registry.forget(session);
        render();
      }
      if (view && session === view.session.id) refreshChosen();
      else refreshList();
      setTimeout(refreshList, STORE_LAG_MS);
    },
  });
}

async function createSession() {
  const id = await askForThread();
  if (!id) return;
  if (id === "." || id === "..") throw new Error("A thread id cannot be “.” or “..”.");
  toast("Starting a sandbox…");
  await call(sessionPath(id), { method: "PUT" });
  await refresh(() => registry.reload(id));
  location.hash = linkTo(id);
}

await signIn();
app.hidden = false;
find("button", "sign-out").onclick = () => signOut();
find("button", "new-session").onclick = () => attempt(find("button", "new-session"), createSession);
find("input", "filter").oninput = render;
addEventListener("hashchange", () => {
  render();
  if (view) find("h1", "session-id").focus();
});
document.addEventListener("visibilitychange", watchWhileVisible);
setInterval(() => document.hidden || refreshList(), POLL_MS);
render();
refreshList();
watchWhileVisible();
