/** Values by text. Once their sizes add up to `room`, the least recently used go. */
export class Recent<Value> {
  readonly #entries = new Map<string, { value: Value; size: number }>();
  #used = 0;

  constructor(
    private readonly room: number,
    private readonly onDrop?: (value: Value) => void,
  ) {}

  get(key: string): Value | undefined {
    const entry = this.#entries.get(key);
    if (entry && this.#entries.delete(key)) this.#entries.set(key, entry);
    return entry?.value;
  }

  set(key: string, value: Value, size = key.length): Value {
    this.#used += size - (this.#entries.get(key)?.size ?? 0);
    this.#entries.delete(key);
    for (const [oldKey, old] of this.#entries) {
      if (this.#used <= this.room) break;
      this.#entries.delete(oldKey);
      this.#used -= old.size;
      this.onDrop?.(old.value);
    }
    this.#entries.set(key, { value, size });
    return value;
  }
}
