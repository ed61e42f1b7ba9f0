import { mkdtemp, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { LineEditor } from "../../src/cli/line-editor.ts";
import { Terminal } from "../../src/cli/terminal.ts";
import { fakeHost } from "./host.ts";

const folder = await mkdtemp(join(tmpdir(), "moraine-editor-"));
afterAll(() => rm(folder, { recursive: true }));

const UP = "\x1b[A";
const paste = (text) => `\x1b[200~${text}\x1b[201~`;

async function type(keys, historyFile?) {
  const { host, output } = fakeHost(keys, true);
  using editor = new LineEditor(new Terminal(host), historyFile);
  const messages = [];
  for await (const line of editor.lines) messages.push(editor.expand(line));
  for (const message of messages) editor.remember(message);
  return { messages, shown: output.stderr };
}

test("a pasted block is part of one message, as it was", async () => {
  const keys = `Fix ${paste("if (a[0]) {\r\tb('$&é');\r}\r")} now\r${paste("one line")}\r`;
  const { messages, shown } = await type(keys);
  expect(messages).toEqual(["Fix if (a[0]) {\n\tb('$&é');\n}\n now", "one line"]);
  expect(shown).toContain("[paste 1: 3 lines");
  expect(shown.match(/\?2004[hl]/g)).toEqual(["?2004h", "?2004l"]);
});

test("the next chat recalls the messages, from a file that only the user can read", async () => {
  const file = join(folder, "state", "history.jsonl");
  await type(`${paste("a\rb")}\rsecond\r`, file);
  expect((await stat(file)).mode & 0o077).toBe(0);
  await writeFile(file, '"cut of\n', { flag: "a" });
  expect((await type(`${UP}${UP}\r`, file)).messages).toEqual(["a\nb"]);
});
