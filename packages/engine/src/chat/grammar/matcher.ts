// xgrammar, run over bytes. Compiling against a model's whole vocabulary would take seconds for each
// schema, and the sampler mostly asks about one token, so tokens are tried byte by byte instead.

import { createRequire } from "node:module";
import type * as XGrammar from "@mlc-ai/web-xgrammar";
import { EngineError } from "../../errors.ts";
import { spellByte } from "./ebnf.ts";
import { Recent } from "../../recent.ts";

const END = 256;
/** Characters of grammar text whose compiled forms are kept. */
const KEPT = 2 ** 21;

export class Matcher {
  readonly #compiled = new Recent<XGrammar.CompiledGrammar>(KEPT, (old) => old.dispose());
  #state: XGrammar.GrammarMatcher | undefined;
  /** Whether each byte may come next, as far as that was tried. */
  #firstBytes: (boolean | undefined)[] = [];

  private constructor(
    private readonly library: typeof XGrammar,
    private readonly compiler: XGrammar.GrammarCompiler,
    private readonly complaints: string[],
  ) {}

  /** It changes globals, so it belongs on a thread of its own. */
  static async load(): Promise<Matcher> {
    // The package is a UMD script that is marked as a module, and reports errors only by printing.
    const require = createRequire(import.meta.url);
    const complaints: string[] = [];
    console.log = console.error = (line: string) => void complaints.push(line);
    Object.assign(globalThis, { require, __filename: require.resolve("@mlc-ai/web-xgrammar") });
    await import("@mlc-ai/web-xgrammar");
    const library = Reflect.get(globalThis, "xgrammar") as typeof XGrammar;

    const names = Array.from({ length: END }, (_, byte) => String.fromCharCode(...spellByte(byte)));
    const { TokenizerInfo, GrammarCompiler } = library;
    const bytes = await TokenizerInfo.createTokenizerInfo(
      [...names, ""],
      "raw",
      false,
      END + 1,
      END,
    );
    return new Matcher(
      library,
      await GrammarCompiler.createGrammarCompiler(bytes, false),
      complaints,
    );
  }

  async start(grammar: string): Promise<void> {
    const compiled = this.#compiled.get(grammar) ?? (await this.#compile(grammar));
    const state = await this.library.GrammarMatcher.createGrammarMatcher(compiled);
    this.#state?.dispose();
    this.#state = state;
    this.#firstBytes = [];
  }

  /** Moves on. False, and of no more use, if the bytes do not fit. */
  write(bytes: Uint8Array): boolean {
    if (bytes.length > 0) this.#firstBytes = [];
    return this.#accept(bytes) === bytes.length;
  }

  allows(bytes: Uint8Array): boolean {
    if (this.#firstBytes[bytes[0]] === false) return false;
    const accepted = this.#accept(bytes);
    if (accepted > 0) this.#state!.rollBack(accepted);
    this.#firstBytes[bytes[0]] = accepted > 0;
    return accepted === bytes.length;
  }

  mayEnd(): boolean {
    const ended = this.#state!.acceptToken(END);
    if (ended) this.#state!.rollBack(1);
    return ended;
  }

  #accept(bytes: Uint8Array): number {
    let count = 0;
    while (count < bytes.length && this.#state!.acceptToken(bytes[count])) count++;
    return count;
  }

  async #compile(text: string): Promise<XGrammar.CompiledGrammar> {
    this.complaints.length = 0;
    try {
      const grammar = await this.library.Grammar.fromEBNF(text);
      const compiled = await this.compiler.compileGrammar(grammar);
      grammar.dispose();
      return this.#compiled.set(text, compiled);
    } catch (error) {
      const reason = this.complaints[0]?.replace(/^.*?\.(?:cc|h):\d+: |, column \d+/g, "");
      const message = `the grammar cannot be compiled: ${reason?.trim() ?? String(error)}`;
      throw new EngineError("invalid-input", message);
    }
  }
}
