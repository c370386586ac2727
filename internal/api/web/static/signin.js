import { call, forgetKey, hasCode, hasKey, keepKey, messageOf } from "./api.js";
import { find } from "./dom.js";

const REASON_ITEM = "kernelboxd.reason";

/** Resolves once the tab has a key: from a link, from before, or from the form. */
export async function signIn() {
  const reason = (await redeemLink()) || (sessionStorage.getItem(REASON_ITEM) ?? "");
  sessionStorage.removeItem(REASON_ITEM);
  if (!hasKey()) await askForKey(reason);
}

/**
 * Loads the page again, so that nothing of the sessions stays in it.
 * @param {string} [reason]
 */
export function signOut(reason = "") {
  forgetKey();
  sessionStorage.setItem(REASON_ITEM, reason);
  location.reload();
}

export const fragment = () => new URLSearchParams(location.hash.slice(1));

// A link pasted into this tab changes only the fragment, which loads nothing.
addEventListener("hashchange", () => fragment().has("token") && location.reload());

/** Resolves to why the link in the address did not work, or else to "". */
async function redeemLink() {
  const fields = fragment();
  const token = fields.get("token");
  if (token === null) return "";
  fields.delete("token");
  history.replaceState(null, "", fields.size > 0 ? `#${fields}` : location.pathname);
  try {
    keepKey((await call("sign-in", { method: "POST", json: { token } })).key);
    return "";
  } catch (error) {
    return messageOf(error);
  }
}

/** @param {string} reason */
function askForKey(reason) {
  const [screen, field, problem] = [
    find("main", "sign-in"),
    find("input", "key"),
    find("p", "sign-in-error"),
  ];
  screen.hidden = false;
  problem.textContent = reason;
  field.focus();
  return new Promise((resolve) => {
    find("form", "sign-in-form").onsubmit = async (event) => {
      event.preventDefault();
      const key = field.value.trim();
      problem.textContent = await faultOf(key);
      if (problem.textContent) return field.select();
      keepKey(key);
      field.value = "";
      screen.hidden = true;
      resolve(undefined);
    };
  });
}

/** @param {string} key */
async function faultOf(key) {
  const unknown = "The daemon does not know this key.";
  if (!/^[!-~]+$/.test(key)) return unknown;
  try {
    await call("v1/sessions?limit=1", { key });
    return "";
  } catch (error) {
    return hasCode(error, "unauthorized") ? unknown : messageOf(error);
  }
}
