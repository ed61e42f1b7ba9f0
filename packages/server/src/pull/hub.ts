// The two calls that `pull` makes to the Hugging Face Hub: listing a repository, and fetching a file.

import { z } from "zod";
import { PullError } from "./errors.ts";

export interface RemoteFile {
  /** Relative, with forward slashes, and never leading out of its folder. */
  readonly path: string;
  readonly bytes: number;
  /** Large files have the SHA-256 of their content; small ones only Git's name for it. */
  readonly checksum: { readonly kind: "sha256" | "git-blob"; readonly hex: string };
}

interface HubAccess {
  readonly endpoint: string;
  readonly token?: string | undefined;
  readonly signal?: AbortSignal | undefined;
}

const Listing = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    size: z.int().nonnegative().default(0),
    oid: z.string().default(""),
    lfs: z.object({ oid: z.string(), size: z.int().nonnegative() }).nullish(),
  }),
);

const staysInside = (path: string): boolean =>
  path.split("/").every((part) => !/^\.{0,2}$|[\\:\0]/.test(part));

export class HubRepository {
  readonly #endpoint: string;

  constructor(
    readonly id: string,
    private readonly access: HubAccess,
  ) {
    this.#endpoint = access.endpoint.replace(/\/+$/, "");
    if (!/^https?:\/\//.test(this.#endpoint) || !URL.canParse(this.#endpoint)) {
      throw new PullError("invalid-name", `HF_ENDPOINT is not an HTTP address: ${access.endpoint}`);
    }
    // Checked here because fetch's own complaint would print the token.
    if (access.token && !/^[!-~]+$/.test(access.token)) {
      throw new PullError(
        "denied",
        "HF_TOKEN holds a space or another character that no token has.",
      );
    }
  }

  async list(): Promise<RemoteFile[]> {
    const files: RemoteFile[] = [];
    const pages = new Set([`${this.#endpoint}/api/models/${this.id}/tree/main?recursive=true`]);
    for (const page of pages) {
      const response = await this.#get(page, this.id);
      const listing = Listing.safeParse(await this.#json(response));
      if (!listing.success) {
        throw new PullError(
          "bad-response",
          `${this.#endpoint} did not answer with a list of files.`,
        );
      }
      for (const { type, path, size, oid, lfs } of listing.data) {
        if (type !== "file" || !staysInside(path)) continue;
        const checksum = { kind: lfs ? "sha256" : "git-blob", hex: lfs?.oid ?? oid } as const;
        files.push({ path, bytes: lfs?.size ?? size, checksum });
      }
      // Only the cursor is taken: a mirror's links may name the hub behind it.
      const next = /<[^>?]*(\?[^>]*)>;\s*rel="next"/.exec(response.headers.get("link") ?? "");
      if (next) pages.add(new URL(next[1], page).href);
    }
    return files;
  }

  /** The file's bytes from `start` on, whether or not the server honours ranges. */
  async *read(file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    const path = file.path.split("/").map(encodeURIComponent).join("/");
    const response = await this.#get(
      `${this.#endpoint}/${this.id}/resolve/main/${path}`,
      `${file.path} in ${this.id}`,
      { "accept-encoding": "identity", ...(start > 0 && { range: `bytes=${start}-` }) },
    );
    const range = /^bytes (\d+)-/.exec(response.headers.get("content-range") ?? "");
    let unwanted = start - Number(range?.[1] ?? 0);
    try {
      for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
        if (unwanted < chunk.length) yield chunk.subarray(Math.max(unwanted, 0));
        unwanted -= chunk.length;
      }
    } catch (error) {
      throw this.#unreachable(error);
    }
  }

  /** fetch drops the token when a redirect leaves the hub, as those of large files do. */
  async #get(url: string, what: string, headers: Record<string, string> = {}): Promise<Response> {
    const { token, signal } = this.access;
    const response = await fetch(url, {
      headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) },
      signal,
    }).catch((error: unknown) => {
      throw this.#unreachable(error);
    });
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.#refusal(response, what);
  }

  async #json(response: Response): Promise<unknown> {
    try {
      return await response.json();
    } catch (error) {
      if (error instanceof SyntaxError) return undefined;
      throw this.#unreachable(error);
    }
  }

  #unreachable(error: unknown): unknown {
    if (this.access.signal?.aborted) return this.access.signal.reason;
    const { message, cause } = error as Error & { cause?: NodeJS.ErrnoException };
    const reason = cause?.message || cause?.code || message;
    return new PullError("network", `The connection to ${this.#endpoint} failed (${reason}).`, {
      cause: error,
    });
  }

  #refusal({ status, headers }: Response, what: string): PullError {
    const code = headers.get("x-error-code");
    const tokenAdvice = this.access.token ? "check that HF_TOKEN gives access" : "set HF_TOKEN";
    if (code === "GatedRepo") {
      const terms = `${this.#endpoint}/${this.id}`;
      return new PullError(
        "denied",
        `${this.id} is gated. Accept its terms at ${terms}, and ${tokenAdvice}.`,
      );
    }
    // Without a token the hub answers 401 for a missing repository too.
    const nameAdvice = `Check the name; if it is private, ${tokenAdvice}.`;
    if (status === 404 || code === "RepoNotFound") {
      return new PullError("not-found", `${what} was not found. ${nameAdvice}`);
    }
    if (status === 401 || status === 403) {
      return new PullError(
        "denied",
        `Access to ${what} was refused (HTTP ${status}). ${nameAdvice}`,
      );
    }
    const mayPass = status === 408 || status === 429 || status >= 500;
    const message = `${this.#endpoint} answered HTTP ${status} for ${what}.`;
    return new PullError(mayPass ? "network" : "bad-response", message);
  }
}
