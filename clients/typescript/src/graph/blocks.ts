// A reply as LangChain content blocks, so that a model can see its plots.

import type { ContentBlock } from "@langchain/core/messages";
import type { Display, Reply } from "../results.js";

// An image that a provider refuses stays in the history and fails every later turn.
const MAX_IMAGES = 8;
const MAX_BASE64_CHARS = 5_000_000;
const SIGNATURES = Object.entries({
  "image/png": Buffer.from("89504e470d0a1a0a", "hex"),
  "image/jpeg": Buffer.from("ffd8ff", "hex"),
});

/** Gives the reply's text followed by its images, or just the text if there are none. */
export function withImages(reply: Reply): string | ContentBlock.Standard[] {
  const pictures = reply.displays.filter(({ data }) => SIGNATURES.some(([type]) => type in data));
  const blocks = pictures.flatMap((display) => imageBlock(display) ?? []).slice(0, MAX_IMAGES);
  let { text } = reply;
  if (blocks.length < pictures.length) {
    const why = `invalid, too large or past the first ${MAX_IMAGES}`;
    text += `\n\n[${pictures.length - blocks.length} of ${pictures.length} images not shown: ${why}.]`;
  }
  return blocks.length ? [{ type: "text", text }, ...blocks] : text;
}

function imageBlock({ data }: Display): ContentBlock.Multimodal.Image | undefined {
  for (const [mimeType, signature] of SIGNATURES) {
    const encoded = data[mimeType];
    if (typeof encoded !== "string" || encoded.length > MAX_BASE64_CHARS) continue;
    const image = Buffer.from(encoded, "base64");
    if (image.subarray(0, signature.length).equals(signature)) {
      return { type: "image", mimeType, data: image.toString("base64") };
    }
  }
  return undefined;
}
