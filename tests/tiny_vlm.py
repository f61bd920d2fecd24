"""A tiny random captioner in a folder, with the real one's tokeniser and chat template."""

from capmill.models.vlm.pretrained import find_model, load_processor
from capmill.models.vlm.seeded import IMAGE_TOKENS, TILE, seeded_network
from capmill.models.vlm.settings import DEFAULT_MODEL


def save_tiny_vlm(folder):
    processor = load_processor(find_model(DEFAULT_MODEL).path)
    processor.image_seq_len = IMAGE_TOKENS
    processor.image_processor.max_image_size = {"longest_edge": TILE}
    processor.save_pretrained(folder)
    network = seeded_network(len(processor.tokenizer), processor.image_token_id)
    network.lm_head.weight *= 10  # or no adapter could make it sure of a token
    network.save_pretrained(folder)
    return str(folder)
