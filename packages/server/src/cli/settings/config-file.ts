// The configuration file: TOML whose keys are the flags' names. It knows no flag itself, and reads
// them all off commander's commands, so a new flag works here at once.

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { EngineError } from "@moraine/engine";
import { type Command, InvalidArgumentError, type Option } from "commander";
import { parse, TomlError } from "smol-toml";
import { readText } from "../files.ts";
import { repeated } from "../flags.ts";
import { isHubName } from "../models.ts";
import type { Terminal } from "../terminal.ts";
import { type CommandLine, findOption, type Flag, takesModel } from "./command-line.ts";
import { ourNameFor } from "./llama-flags.ts";

const VERSION = 1;

type Table = Record<string, unknown>;

/** One key's value, as one command would get it on its command line. */
interface Setting {
  readonly key: string;
  readonly flags: readonly Flag[];
  readonly model?: string;
}

/** Giving one of a pair on the command line sets aside what the file says of the other. */
const RIVALS = [["think", "effort"]];

export function addConfigFlags(command: Command): Command {
  return command
    .optionsGroup("Options:")
    .option("--config <file>", "the settings (default: ~/.config/moraine/config.toml)")
    .option("--no-config", "read no settings from a file");
}

/** Adds what the file says and the command line and the environment leave open. */
export async function withConfig(
  terminal: Terminal,
  command: Command,
  line: CommandLine,
): Promise<CommandLine> {
  const path = configPath(line);
  if (!path) return line;
  const file = new ConfigFile(path, await readText(terminal, path), command.parent!.commands);
  const hasModel = line.rest.length > 0;
  const used = file
    .settingsOf(command)
    .filter(({ model, flags }) =>
      model === undefined ? flags.length > 0 && isOpen(flags[0].option, line) : !hasModel,
    );
  if (used.length > 0) terminal.aside(`From ${path}: ${used.map(({ key }) => key).join(", ")}\n`);
  return {
    flags: [...used.flatMap(({ flags }) => flags), ...line.flags],
    rest: [...used.flatMap(({ model }) => model ?? []), ...line.rest],
  };
}

/** A file that is asked for must exist, and the usual one need not. An empty name means none. */
function configPath({ flags }: CommandLine): string | undefined {
  const flag = flags.findLast(({ option }) => option.attributeName() === "config");
  if (flag) return flag.value;
  const { MORAINE_CONFIG, XDG_CONFIG_HOME } = process.env;
  const usual = join(XDG_CONFIG_HOME || join(homedir(), ".config"), "moraine", "config.toml");
  return MORAINE_CONFIG ?? (existsSync(usual) ? usual : undefined);
}

function isOpen(option: Option, { flags }: CommandLine): boolean {
  const name = option.attributeName();
  // The engine reads the STRATA_* variables itself, each named after its switch.
  const strata = `STRATA_${option.name().replace(/^no-/, "").replaceAll("-", "_").toUpperCase()}`;
  if (process.env[strata] || (option.envVar && option.envVar in process.env)) return false;
  const excludes = (one: Option, other: Option) =>
    (one as Option & { conflictsWith: string[] }).conflictsWith.includes(other.attributeName());
  return !flags.some(
    ({ option: given }) =>
      given.attributeName() === name ||
      excludes(given, option) ||
      excludes(option, given) ||
      RIVALS.some((pair) => pair.includes(name) && pair.includes(given.attributeName())),
  );
}

/** It checks all of the file, so that a mistake shows whichever command is run. */
class ConfigFile {
  readonly #settings = new Map<Command, Map<string, Setting>>();

  constructor(
    private readonly path: string,
    text: string,
    commands: readonly Command[],
  ) {
    const { version = VERSION, ...entries } = this.#parse(text);
    if (Number(version) !== VERSION) {
      this.#fail(
        "version",
        `this Moraine reads version ${VERSION}, not ${JSON.stringify(version)}`,
      );
    }
    for (const command of commands) this.#settings.set(command, new Map());
    const all = Object.entries(entries);
    this.#read(Object.fromEntries(all.filter(([, value]) => !isTable(value))), commands, "");

    // `connect` looks for the server where `serve` puts it.
    const tables = all.filter((entry): entry is [string, Table] => isTable(entry[1]));
    for (const [name, table] of tables.sort(([a], [b]) => +(b === "serve") - +(a === "serve"))) {
      const named = commands.filter((command) => command.name() === name);
      if (named.length === 0) this.#fail(`[${name}]`, "there is no such command");
      const followers = commands.filter((c) => name === "serve" && c.name() === "connect");
      this.#read(table, [...named, ...followers], `[${name}] `);
    }
  }

  settingsOf(command: Command): Setting[] {
    return [...this.#settings.get(command)!.values()];
  }

  #parse(text: string): Table {
    try {
      return parse(text);
    } catch (error) {
      if (!(error instanceof TomlError)) throw error;
      // The rest of the message quotes the file, which may hold an API key.
      const reason = error.message.split("\n")[0].replace(/^Invalid TOML document: /, "");
      const advice = "Write key = value, with text in plain quotes: 'C:\\path' or \"text\"";
      return this.#fail(`line ${error.line}`, `${reason}. ${advice}`);
    }
  }

  #read(table: Table, commands: readonly Command[], heading: string): void {
    const seen = new Set<string>();
    for (const [spelling, value] of Object.entries(table)) {
      const key = spelling.replaceAll("_", "-");
      const where = heading + spelling;
      if (seen.has(key)) this.#fail(where, "it is given twice");
      seen.add(key);
      if (key === "config" || key.startsWith("no-")) this.#fail(where, unknown(key, commands));
      const takers = commands.filter((c) => (key === "model" ? takesModel(c) : optionFor(c, key)));
      if (takers.length === 0) this.#fail(where, unknown(key, commands));
      for (const command of takers) {
        this.#settings.get(command)!.set(key, this.#setting(command, key, value, where));
      }
    }
  }

  #setting(command: Command, key: string, value: unknown, where: string): Setting {
    if (key === "model") {
      if (typeof value !== "string" || !value)
        this.#fail(where, "expected a path or a name, in quotes");
      return { key, flags: [], model: isHubName(value) ? value : this.#resolve(value) };
    }
    const option = optionFor(command, key)!;
    if (!option.required) {
      if (typeof value !== "boolean") this.#fail(where, "expected true or false, without quotes");
      const chosen = findOption(command, value ? `--${key}` : `--no-${key}`);
      return { key, flags: chosen ? [{ option: chosen }] : [] };
    }
    const items: unknown[] = Array.isArray(value) ? value : [value];
    if (!items.every((item) => typeof item === "string" || typeof item === "number")) {
      this.#fail(where, "expected a number, or text in quotes");
    }
    const isList = option.flags.endsWith("<list>");
    if (Array.isArray(value) && !isList && option.parseArg !== repeated) {
      this.#fail(where, "expected one value, not a list");
    }
    const texts = isList ? [items.join(",")] : items.map(String);
    return {
      key,
      flags: texts.map((text) => ({ option, value: this.#check(option, text, where) })),
    };
  }

  #check(option: Option, text: string, where: string): string {
    try {
      option.parseArg?.(text, undefined);
    } catch (error) {
      if (!(error instanceof InvalidArgumentError)) throw error;
      this.#fail(where, `${JSON.stringify(text)} is invalid. ${error.message}`);
    }
    const isPath =
      /<(file|folder|dir|path)>$/.test(option.flags) ||
      (["draft", "mmproj"].includes(option.name()) && /[./]/.test(text) && !isHubName(text));
    return isPath && text !== "-" ? this.#resolve(text) : text;
  }

  /** No shell has seen it, and it must mean the same from whichever folder the command is run. */
  #resolve(path: string): string {
    return resolve(dirname(this.path), path.replace(/^~(?=$|[/\\])/, homedir));
  }

  #fail(where: string, problem: string): never {
    throw new EngineError("invalid-option", `${this.path}, ${where}: ${problem}`);
  }
}

function isTable(value: unknown): value is Table {
  return typeof value === "object" && !Array.isArray(value) && !(value instanceof Date);
}

function optionFor(command: Command, key: string): Option | undefined {
  return findOption(command, `--${key}`) ?? findOption(command, `--no-${key}`);
}

/** Why a key is no setting, with the right spelling if it is a near one. */
function unknown(key: string, commands: readonly Command[]): string {
  if (key === "config") return "one configuration file cannot name another";
  if (key.startsWith("no-")) return `write ${key.slice("no-".length)} = false`;
  const letters = (name: string) => name.toLowerCase().replace(/[^a-z\d]/g, "");
  const names = commands.flatMap(({ options }) => options.map((option) => option.name()));
  const meant =
    (ourNameFor(`--${key}`) ?? ourNameFor(`-${key}`))?.slice(2) ??
    [...names, "model"].find((name) => name !== key && letters(name) === letters(key));
  if (meant) return `there is no such flag; write ${meant}`;
  return `there is no such flag; "moraine ${commands.length > 2 ? "COMMAND" : commands[0].name()} --help" lists them`;
}
