// drafts MODEL OUT STEPS TOKEN...
//
// Has llama.cpp's model read all tokens but the last STEPS. Those then go through its draft block
// one by one, as guesses do, and the logits of each are written to OUT, as floats.

#include <string>
#include <vector>

#include "common.h"
#include "llama-ext.h"

namespace {

/** Reads one token, for a draft block with the hidden state before it. Gives its own. */
std::vector<float> read(llama_context* context, llama_token token, llama_pos position,
                        const std::vector<float>* before = nullptr) {
  const size_t width = llama_model_n_embd_out(llama_get_model(context));
  const llama_pos coordinates[] = {position, position, position, 0};
  llama_batch_ext* batch = llama_batch_ext_init(context);
  const int row = llama_batch_ext_add_token(batch, 0, token);
  llama_batch_ext_set_pos(batch, row, coordinates);
  llama_batch_ext_set_output_logits(batch, row, true);
  if (before) llama_batch_ext_set_embd_state(batch, row, {before->data(), 1, width});
  require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "read a token");
  llama_batch_ext_free(batch);
  const float* hidden = llama_get_embeddings_nextn_ith(context, row);
  return {hidden, hidden + width};
}

}  // namespace

int main(int count, char** words) {
  require(count > 4, "start without tokens");
  llama_backend_init();
  llama_model_params withDraft = llama_model_default_params();
  withDraft.load_mtp = true;
  llama_model* model = llama_model_load_from_file(words[1], withDraft);
  require(model, "load the model");
  llama_context_params params = exactContext();
  llama_context* trunk = params.ctx_other = llama_init_from_model(model, params);
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  llama_context* draft = llama_init_from_model(model, params);
  require(trunk && draft, "open the draft block");
  for (llama_context* context : {trunk, draft}) llama_set_embeddings_nextn(context, true, true);

  std::ofstream logits(words[2], std::ios::binary);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  const int tokens = count - 4, firstGuess = tokens - std::stoi(words[3]);
  std::vector<float> hidden(llama_model_n_embd_out(model));
  for (int position = 0; position < tokens; ++position) {
    const llama_token token = std::stoi(words[4 + position]);
    hidden = read(draft, token, position, &hidden);
    if (position >= firstGuess)
      append(logits, llama_get_logits(draft), vocabulary);
    else
      hidden = read(trunk, token, position);
  }
}
