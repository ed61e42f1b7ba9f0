// The sampling settings of a request.

/** What is left out comes from the model file, or else from the model family's card. */
export interface SamplingOptions {
  /** 0 always picks the best token. */
  temperature?: number;
  /** 0 keeps all. */
  topK?: number;
  topP?: number;
  minP?: number;
  /** The three penalties count the tokens of this reply only. */
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** Default: a random one. */
  seed?: number;
}
