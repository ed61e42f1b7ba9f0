// `moraine chat`: a conversation in the terminal. A line is a message, and so is a pasted block.

import { createInterface } from "node:readline";
import {
  ContextExceededError,
  type Engine,
  type Message,
  type SavingOptions,
} from "@moraine/engine";
import type { Command } from "commander";
import { historyPath, LineEditor } from "../line-editor.ts";
import { addSavingFlags, DEMO_NOTE, load, modelCommand, savingOptions } from "../loading.ts";
import { addReplyFlags, chatRequest, type ReplyFlags, showReply, summary } from "../replying.ts";
import type { Terminal } from "../terminal.ts";

interface ChatFlags extends ReplyFlags, SavingOptions {
  history: boolean;
}

const HELP = "/new starts over. Ctrl-C stops a reply. /exit or Ctrl-D leaves.";

export function chatCommand(terminal: Terminal): Command {
  const command = addSavingFlags(modelCommand("chat", "hold a conversation")).option(
    "--no-history",
    "neither recall nor save the messages of other chats",
  );
  return addReplyFlags(command).action(async (model: string | undefined, flags: ChatFlags) => {
    await using engine = await load(terminal, model, flags, savingOptions(flags));
    if (model === undefined) terminal.aside(`${DEMO_NOTE}\n`);
    await converse(terminal, engine, flags);
  });
}

async function converse(terminal: Terminal, engine: Engine, flags: ChatFlags): Promise<void> {
  const { stdin, stderr } = terminal.host;
  const interactive = Boolean(stdin.isTTY);
  const historyFile = flags.history ? historyPath() : undefined;
  using editor = interactive && stderr.isTTY ? new LineEditor(terminal, historyFile) : undefined;
  const lines =
    editor?.lines ?? createInterface({ input: stdin, output: interactive ? stderr : undefined });
  let replying: AbortController | undefined;
  let closed = false;
  lines.on("SIGINT", () => {
    if (replying) return replying.abort();
    if (!lines.line) return lines.close();
    // As in a shell, it clears what was typed: go to the line's end, and delete back to its start.
    for (const name of ["e", "u"]) lines.write(null, { ctrl: true, name });
  });
  lines.on("close", () => (closed = true));
  if (interactive) terminal.aside(`${HELP}\n`);
  lines.prompt();

  let history: Message[] = [];
  const answer = async (content: string): Promise<void> => {
    editor?.remember(content);
    const { signal } = (replying = new AbortController());
    const turns: Message[] = [...history, { role: "user", content }];
    const onPromptProgress = terminal.progress("Reading");
    try {
      const generation = await engine.chat({
        ...chatRequest(flags, turns),
        signal,
        onPromptProgress,
      });
      const reply = await showReply(terminal, generation);
      history = [...turns, reply];
      if (interactive) terminal.aside(`[${summary(reply)}]\n\n`);
    } catch (error) {
      if (error === signal.reason) terminal.aside("[stopped; that message is forgotten]\n");
      else if (!interactive || !(error instanceof ContextExceededError)) throw error;
      else terminal.log(`${error.message}. /new starts over.`);
    } finally {
      replying = undefined;
    }
  };

  try {
    for await (const line of lines) {
      const text = line.trim();
      if (text === "/exit") break;
      if (text === "/new") history = [];
      else if (interactive && /^\/[a-z?]+$/.test(text)) terminal.aside(`${HELP}\n`);
      else if (text) await answer(editor?.expand(text) ?? text);
      if (!closed) lines.prompt();
    }
  } finally {
    if (interactive && closed) terminal.aside("\n");
    lines.close();
  }
}
