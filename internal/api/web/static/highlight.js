import { element } from "./dom.js";

const MAX_HIGHLIGHTED = 20_000;

const KEYWORDS =
  "and as assert async await break class continue def del elif else except False finally for from global if " +
  "import in is lambda None nonlocal not or pass raise return True try while with yield";

// Every quote may go unclosed, so that no match fails late and is tried again.
const TOKEN = new RegExp(
  [
    "(?<comment>#.*)",
    String.raw`(?<string>(?:\b[bfru]{1,2})?(?:"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?))`,
    String.raw`(?<keyword>\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)`,
    String.raw`(?<numeral>\b\d[\w.]*)`,
  ].join("|"),
  "g",
);

/**
 * @param {string} code
 * @param {string} language
 */
export function highlight(code, language) {
  const block = element("pre", "source");
  let end = 0;
  if (language === "python" && code.length <= MAX_HIGHLIGHTED) {
    for (const match of code.matchAll(TOKEN)) {
      const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0] ?? "";
      block.append(code.slice(end, match.index), element("span", kind, match[0]));
      end = match.index + match[0].length;
    }
  }
  block.append(code.slice(end));
  return block;
}
