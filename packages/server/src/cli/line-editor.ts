// Reading messages at a terminal: a pasted block is one message, and earlier ones can be recalled.

import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface, emitKeypressEvents, type Interface, type Key } from "node:readline";
import { PassThrough } from "node:stream";
import type { Terminal } from "./terminal.ts";

const HISTORY_SIZE = 500;
/** Asks the terminal to mark where a paste starts and ends, or to stop that. */
const BRACKETED_PASTE = { on: "\x1b[?2004h", off: "\x1b[?2004l" };
/** A longer paste stands in the line as a label, as does any of several lines. */
const LONGEST_PLAIN_PASTE = 500;
const LABEL = /\[paste \d+: [^\]]*\]/g;

export function historyPath(): string {
  const state = process.env.XDG_STATE_HOME || join(homedir(), ".local", "state");
  return join(state, "moraine", "history.jsonl");
}

export class LineEditor implements Disposable {
  /** Its lines hold labels: see `expand`. */
  readonly lines: Interface;
  readonly #blocks = new Map<string, string>();
  /** The text so far, during a paste. */
  #pasted: string | undefined;
  #historyFile: string | undefined;

  constructor(
    private readonly terminal: Terminal,
    historyFile: string | undefined,
  ) {
    const { stdin, stderr } = terminal.host;
    this.#historyFile = historyFile;
    // readline would take a pasted newline for Enter, so it gets the keys from us, not from stdin.
    const input = Object.assign(new PassThrough(), {
      setRawMode(raw: boolean): void {
        stdin.setRawMode?.(raw);
        stderr.write(raw ? BRACKETED_PASTE.on : BRACKETED_PASTE.off);
      },
    });
    this.lines = createInterface({
      input,
      output: stderr,
      terminal: true,
      history: this.#readHistory()
        .map((message) => this.#shown(message))
        .reverse(),
      historySize: HISTORY_SIZE,
    });
    // After Ctrl-Z and `fg`, readline waits to be resumed.
    this.lines.on("SIGCONT", () => this.lines.resume());
    this.lines.on("close", () => stdin.off("keypress", this.#onKey).pause());
    emitKeypressEvents(stdin);
    stdin.on("keypress", this.#onKey).once("end", () => this.lines.close());
  }

  /** A line with each label replaced by what was pasted. */
  expand(line: string): string {
    return line.replace(LABEL, (label) => this.#blocks.get(label) ?? label);
  }

  remember(message: string): void {
    this.#writeHistory((path) => {
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      appendFileSync(path, `${JSON.stringify(message)}\n`, { mode: 0o600 });
    });
  }

  [Symbol.dispose](): void {
    this.lines.close();
  }

  readonly #onKey = (text: string | undefined, key: Key): void => {
    if (key.name === "paste-start") this.#pasted = "";
    else if (this.#pasted === undefined) this.lines.write(text, key);
    else if (key.name !== "paste-end") this.#pasted += key.sequence;
    else {
      this.lines.write(this.#shown(this.#pasted.replace(/\r\n?/g, "\n")));
      this.#pasted = undefined;
    }
  };

  #shown(text: string): string {
    if (text.length <= LONGEST_PLAIN_PASTE && !/\p{Cc}/u.test(text)) return text;
    const start = text
      .trimStart()
      .slice(0, 30)
      .replace(/[\p{Cc}\]]/gu, " ");
    const lines = text.trimEnd().split("\n").length;
    const size = lines > 1 ? `${lines} lines` : `${text.length} characters`;
    const label = `[paste ${this.#blocks.size + 1}: ${size}, ${start}…]`;
    this.#blocks.set(label, text);
    return label;
  }

  /** Oldest first. It is one JSON string a line, so a damaged line costs only itself. */
  #readHistory(): string[] {
    let lines: string[];
    try {
      lines = this.#historyFile ? readFileSync(this.#historyFile, "utf8").split("\n") : [];
    } catch {
      return [];
    }
    const kept = lines.slice(-HISTORY_SIZE - 1);
    if (lines.length > 2 * HISTORY_SIZE)
      this.#writeHistory((to) => writeFileSync(to, kept.join("\n")));
    return kept.flatMap((line) => {
      try {
        return [String(JSON.parse(line))];
      } catch {
        return [];
      }
    });
  }

  #writeHistory(write: (path: string) => void): void {
    try {
      if (this.#historyFile) write(this.#historyFile);
    } catch (error) {
      this.terminal.log(`The history is not saved: ${(error as Error).message}`);
      this.#historyFile = undefined;
    }
  }
}
