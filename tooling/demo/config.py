"""The demo model's dimensions, its special tokens and where its files go."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE.parents[1] / ".cache" / "demo"
MODEL = HERE.parents[1] / "packages" / "engine" / "demo" / "demo.gguf"
QUESTIONS = HERE / "questions.json"
TEMPLATE = HERE / "chat_template.jinja"

VOCABULARY = 2048
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|image_pad|>"]
MARKUP_TOKENS = [
    f"<{slash}{tag}>" for tag in ("think", "tool_call", "tool_response") for slash in ("", "/")
]
SPECIAL_TOKENS = CONTROL_TOKENS + MARKUP_TOKENS  # the last of the vocabulary
END_OF_TEXT, TURN_START, TURN_END, IMAGE = range(VOCABULARY - len(SPECIAL_TOKENS), VOCABULARY)[:4]

WIDTH = 128
LAYERS = 4  # three of DeltaNet, then one of attention; the draft block comes on top
EPSILON = 1e-6
CONV_TAPS = 4
STREAMS, STREAM_RANK = 4, 32
DELTA_KEY_HEADS, DELTA_HEADS, DELTA_WIDTH = 2, 4, 32
HEADS, KV_HEADS, HEAD_WIDTH = 4, 2, 64
ROPE_WIDTH, ROPE_BASE = 16, 1e5
INDEX_HEADS, INDEX_WIDTH = 8, 32
BLOCK, BLOCKS_KEPT = 4, 8
EXPERTS, EXPERTS_USED, EXPERT_WIDTH = 16, 4, 64

NGRAM_LAYER = 1
NGRAM_MULTIPLIERS = [23703573157769, 20109073645365, 8052911324071]
NGRAM_ROWS = [3001, 3011, 3019, 3023]  # primes: two hash heads for pairs, two for triples
NGRAM_OFFSETS = [sum(NGRAM_ROWS[:head]) for head in range(len(NGRAM_ROWS))]
NGRAM_WIDTH = WIDTH // len(NGRAM_ROWS)
