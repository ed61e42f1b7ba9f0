// The model's Markdown as elements. HTML in it stays text, and it can make the page load nothing.

import { element } from "./dom.js";
import hljs from "./highlight.js";
import MarkdownIt from "./markdown-it.js";

/** Longer code stays plain: colouring it again at every token would stall the page. */
const LONGEST_COLOURED = 30_000;
const COPIED_MILLISECONDS = 1500;

// Without the rule for images, one shows as a link to its address.
const markdown = new MarkdownIt({ html: false, breaks: true }).disable("image");

markdown.core.ruler.push("attributes", ({ tokens }) => {
  for (const token of tokens.flatMap((block) => [block, ...(block.children ?? [])])) {
    // The page's policy forbids the style attribute, with which table cells are aligned.
    const align = token.attrGet("style")?.replace("text-align:", "");
    if (align) token.attrs = [["class", align]];
    if (token.type === "link_open") token.attrs.push(["target", "_blank"], ["rel", "noreferrer"]);
  }
});

/** What each block on the page was made from. */
const sources = new WeakMap();

/** Replaces only the blocks that changed, so that a growing reply can be selected and copied from. */
export function showMarkdown(container, text) {
  const template = document.createElement("template");
  template.innerHTML = markdown.render(text);
  const blocks = [...template.content.children];
  const shown = [...container.children];
  for (const [index, block] of blocks.entries()) {
    const source = block.outerHTML;
    if (shown[index] && sources.get(shown[index]) === source) continue;
    const wrapper = element("block", block);
    for (const code of wrapper.querySelectorAll("pre > code")) decorate(code);
    sources.set(wrapper, source);
    if (shown[index]) shown[index].replaceWith(wrapper);
    else container.append(wrapper);
  }
  for (const stale of shown.slice(blocks.length)) stale.remove();
}

function decorate(code) {
  const text = code.textContent;
  const language = code.className.replace("language-", "");
  if (hljs.getLanguage(language) && text.length <= LONGEST_COLOURED) {
    code.innerHTML = hljs.highlight(text, { language, ignoreIllegals: true }).value;
  }
  const button = document.createElement("button");
  Object.assign(button, { type: "button", className: "quiet", textContent: "Copy" });
  const tell = (copied) => {
    button.textContent = copied ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
  };
  button.addEventListener("click", () => void copy(code).then(tell));
  const pre = code.parentElement;
  const frame = element("code", element("code-head", element("", language), button));
  pre.replaceWith(frame);
  frame.append(pre);
}

async function copy(code) {
  try {
    // Without the last newline, a command that is pasted into a shell does not run at once.
    await navigator.clipboard.writeText(code.textContent.replace(/\n$/, ""));
    return true;
  } catch {
    // A page that comes over plain HTTP from another machine has no clipboard object.
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}
