"""The page's terms, each in a few plain words."""

TOTALS = {
    "images": "pictures in the store",
    "captions": "from the dataset",
    "rejected": "files or rows left out",
    "concepts": "groups of like images",
    "runs": "trained models",
}
METRICS = {
    "CIDEr": "How closely a caption matches its references, with rare words counting most. The main score.",
    "BLEU-4": "The share of words and phrases of up to four words that a reference also has.",
    "BLEU-1": "The same for single words.",
    "METEOR": "Words shared with a reference, counting synonyms and other forms of a word.",
    "ROUGE-L": "The longest series of words shared with a reference, in order.",
    "SPICE": "The objects, qualities and relations shared with the references.",
    "CLIPScore": "How well a caption fits its picture for CLIP, a model that matches texts to pictures.",
}
# By stored name: the heading, the meaning, and how the figure is written.
HABITS = {
    "mean_length": ("Length", "Words in a caption.", "{:.1f}"),
    "novel_share": ("Novel", "Captions that are not copies of a training caption.", "{:.0%}"),
    "unfinished_share": ("Unfinished", "Captions that are cut off, or end in a word such as “a” or “with”.", "{:.0%}"),
    "unsupported_noun_share": ("Unsupported", "Nouns that no reference has: a sign of things made up.", "{:.0%}"),
}
# Under the words by which an evaluation's account of its decoding names them.
DECODING = {
    "epoch": "One pass through the training images. The weights saved after one are a checkpoint.",
    "cross-entropy": "Training to predict each next word of the training captions.",
    "self-critical": "Further training, which rewards the model's own captions for their CIDEr.",
    "ensemble": "Several runs that choose each word together.",
    "beam": "How many unfinished captions are kept in play while words are chosen.",
    "length penalty": "Above 0, it favours longer captions.",
    "reranked": "An image-text model, such as CLIP, picks the finished caption that fits the picture best.",
    "temperature": "Words are drawn at random, more boldly the higher it is.",
}
FLOORS = {
    "floor_constant": "one caption for every image",
    "floor_nearest": "the caption of the most similar training image",
    "floor_untrained": "the model before training",
}
SPLITS = {
    "train": "models learn from these",
    "val": "held back, to choose among models",
    "test": "held back, for the final score",
    "unassigned": "in no split list",
}
TAGS = {
    "NOUN": "noun",
    "VERB": "verb",
    "ADJ": "adjective",
    "ADV": "adverb",
    "PRON": "pronoun",
    "DET": "determiner",
    "ADP": "preposition",
    "NUM": "number",
    "CONJ": "conjunction",
    "PRT": "particle",
    ".": "punctuation",
    "X": "other",
}
DUPLICATES = {
    "exact": "The same file",
    "near": "Looks like a resized, cropped or re-saved copy",
    "unconfirmed": "Very alike, but a file could not be read to make sure",
}
CURVES = {
    "val_cider": ("CIDEr while training", "Higher is better."),
    "loss": ("Loss", "How badly it predicts the training captions. Lower is better."),
    "tag_loss": ("Tag loss", "How badly it predicts each word's part of speech. Lower is better."),
    "reward": ("Reward", "The CIDEr of its own trial captions of training images. Higher is better."),
}
