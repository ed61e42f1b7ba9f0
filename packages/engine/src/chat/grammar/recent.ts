/** Values by text. Once the keys' lengths add up to `room`, the least recently used go. */
export class Recent<Value> {
  readonly #values = new Map<string, Value>();
  #used = 0;

  constructor(
    private readonly room: number,
    private readonly onDrop?: (value: Value) => void,
  ) {}

  get(key: string): Value | undefined {
    const value = this.#values.get(key);
    if (this.#values.delete(key)) this.#values.set(key, value!);
    return value;
  }

  set(key: string, value: Value): Value {
    if (!this.#values.delete(key)) this.#used += key.length;
    for (const [oldKey, old] of this.#values) {
      if (this.#used <= this.room) break;
      this.#values.delete(oldKey);
      this.#used -= oldKey.length;
      this.onDrop?.(old);
    }
    this.#values.set(key, value);
    return value;
  }
}
