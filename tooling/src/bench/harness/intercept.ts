// Lets a benchmark watch or steer a method inside the engine.

type Method = (this: unknown, ...words: unknown[]) => unknown;
type Around = (call: () => unknown, self: unknown, words: unknown[]) => unknown;

/** Sends a method's calls through `around`, until the result is disposed of. */
export function intercept(owner: object, method: string, around: Around): Disposable {
  const original = Reflect.get(owner, method) as Method;
  Reflect.set(owner, method, function (this: unknown, ...words: unknown[]) {
    return around(() => original.apply(this, words), this, words);
  });
  return { [Symbol.dispose]: () => void Reflect.set(owner, method, original) };
}
