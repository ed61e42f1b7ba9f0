// Grammars over bytes, as combinators. Nothing is compiled and nothing depends on the vocabulary:
// a state is the list of ways to go on, and each is built only when a byte reaches it.

/** One way to go on: what follows if this byte comes next. */
type Thread = (byte: number) => State;
export type State = readonly Thread[];
/** The state at the start of some text, given the state after it. */
export type Rule = (then: () => State) => State;

const DEAD: State = [];

/** The thread that is in a state when the text may end there. */
export const END: Thread = () => DEAD;

export const empty: Rule = (then) => then();

export function byteIn(low: number, high: number): Rule {
  return (then) => [(byte) => (byte >= low && byte <= high ? then() : DEAD)];
}

/** One ASCII character of a class. */
export function character(pattern: RegExp): Rule {
  const table = Array.from({ length: 128 }, (_, code) => pattern.test(String.fromCharCode(code)));
  return (then) => [(byte) => (table[byte] ? then() : DEAD)];
}

export function literal(text: string): Rule {
  const bytes = Buffer.from(text);
  return (then) => {
    const at = (i: number): State =>
      i === bytes.length ? then() : [(byte) => (byte === bytes[i] ? at(i + 1) : DEAD)];
    return at(0);
  };
}

export function sequence(...parts: (Rule | string)[]): Rule {
  const rules = parts.map((part) => (typeof part === "string" ? literal(part) : part));
  return (then) => {
    const at = (i: number): State => (i === rules.length ? then() : rules[i](() => at(i + 1)));
    return at(0);
  };
}

export function choice(rules: readonly Rule[]): Rule {
  return (then) => rules.flatMap((rule) => rule(then));
}

export function optional(rule: Rule): Rule {
  return choice([rule, empty]);
}

/** `rule` must not match empty text. */
export function repeat(rule: Rule, least: number, most: number): Rule {
  return list(() => rule, empty, least, most);
}

export function list(
  item: (index: number) => Rule,
  separator: Rule,
  least: number,
  most: number,
): Rule {
  return (then) => {
    const after = (count: number): State => {
      const next = () => item(count)(() => after(count + 1));
      const more = count >= most ? DEAD : count === 0 ? next() : separator(next);
      return count >= least ? [...more, ...then()] : more;
    };
    return after(0);
  };
}

interface Member {
  rule: Rule;
  required: boolean;
}

/** Each member at most once, and every required one. */
export function members(all: readonly Member[], separator: Rule, inOrder: boolean): Rule {
  return (then) => {
    const from = (left: readonly Member[], before: Rule): State => {
      const required = left.findIndex((member) => member.required);
      const open = inOrder && required >= 0 ? left.slice(0, required + 1) : left;
      const next = () =>
        open.flatMap(({ rule }, i) =>
          rule(() => from(inOrder ? left.slice(i + 1) : left.toSpliced(i, 1), separator)),
        );
      const more = left.length > 0 ? before(next) : DEAD;
      return required < 0 ? [...more, ...then()] : more;
    };
    return from(all, empty);
  };
}

/**
 * Any text up to and including a marker, of which `matched` characters have just been seen. The
 * marker's first character must not occur in it again.
 */
export function through(marker: string, matched = 0): Rule {
  const bytes = Buffer.from(marker);
  return (then) => {
    const at = (i: number): State =>
      i === bytes.length
        ? then()
        : [(byte) => at(byte === bytes[i] ? i + 1 : byte === bytes[0] ? 1 : 0)];
    return at(matched);
  };
}
