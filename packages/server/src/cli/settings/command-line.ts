// A command's arguments, sorted into flags and the rest, so that llama.cpp's spellings can be
// translated and the configuration file's values added before commander checks them all.

import type { Command, Option } from "commander";

export interface Flag {
  readonly option: Option;
  /** Absent for a switch. */
  readonly value?: string;
}

export interface CommandLine {
  readonly flags: readonly Flag[];
  /** Operands, and whatever the command does not know. */
  readonly rest: readonly string[];
}

export function findOption(command: Command, name: string): Option | undefined {
  return command.options.find(({ long, short }) => long === name || short === name);
}

export function takesModel(command: Command): boolean {
  const [first] = command.registeredArguments;
  return first?.name() === "model" && !first.required;
}

/** Splits `--name=value`. */
export function splitFlag(word: string): [name: string, value?: string] {
  const [, name, value] = /^(--[^=]+)=([^]*)$/.exec(word) ?? [];
  return name ? [name, value] : [word];
}

export function readCommandLine(command: Command, args: readonly string[]): CommandLine {
  const [flags, rest, unread]: [Flag[], string[], string[]] = [[], [], [...args]];
  for (let word; (word = unread.shift()) !== undefined;) {
    if (word === "--") return { flags, rest: [...rest, word, ...unread] };
    const [name, joined] = /^-[^-]./.test(word)
      ? [word.slice(0, 2), word.slice(2)]
      : splitFlag(word);
    const option = findOption(command, name);
    const value = option?.required ? (joined ?? unread.shift()) : joined;
    if (option && option.required === (value !== undefined)) flags.push({ option, value });
    else rest.push(word);
  }
  return { flags, rest };
}

export function toArguments({ flags, rest }: CommandLine): string[] {
  const spell = ({ option, value }: Flag) => option.long + (value === undefined ? "" : `=${value}`);
  return [...flags.map(spell), ...rest];
}
