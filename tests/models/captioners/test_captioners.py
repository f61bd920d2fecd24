"""The contract of every captioner in `CAPTIONERS`."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from capmill.metrics import Cider
from capmill.models.captioners import CAPTIONERS, create
from capmill.models.captioners.attention import Attention
from capmill.models.captioners.context import Memory
from capmill.models.captioners.decoding import Decoding
from capmill.models.captioners.layers import Dropout
from capmill.models.captioners.losses import cross_entropy
from capmill.models.captioners.search import CaptionerStepper, _top, beam_search, sample
from capmill.models.captioners.settings import DecodeSettings, ModelSettings
from capmill.models.captioners.teacher_forcing import TeacherForcing
from capmill.models.captioners.vocabulary import END, START, UNKNOWN

WIDTHS = {"regions": 12, "grid": 10, "embedding": 8, "concepts": 6, "retrieved": 2, "patches": 14}
WORDS = 20
CPU = torch.device("cpu")
SIGHTS = [("regions",), ("grid",), ("embedding",), ("patches",), ("embedding", "regions", "grid")]
pytestmark = pytest.mark.filterwarnings("error")


def make(name, sees=("regions",), words=WORDS, seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"width": 32, "heads": 2, "layers": 2, "tag_layers": 1, "feed_forward": 48, "dropout": 0.0} | changes
    return create(name, ModelSettings(sees=sees, **sizes), words, WIDTHS).eval()


def picture(seed, words=WORDS):
    """Pictures have different numbers of regions."""
    random = torch.Generator().manual_seed(seed)
    lengths = {"regions": 3 + seed % 4, "grid": 4, "embedding": 1}
    found = {name: torch.randn(length, WIDTHS[name], generator=random) for name, length in lengths.items()}
    retrieved = [torch.randint(words, (5,), generator=random).float(), torch.rand(5, generator=random)]
    found["retrieved"] = torch.stack(retrieved, 1)
    found["concepts"] = torch.randn(1, 6, generator=random).softmax(-1)
    found["patches"] = torch.randn(9, WIDTHS["patches"], generator=random)
    return found


def batch(seeds, words=WORDS):
    pictures, inputs = [picture(seed, words) for seed in seeds], {}
    for name in WIDTHS:
        lengths = torch.tensor([len(each[name]) for each in pictures])
        present = None if lengths.min() == lengths.max() else torch.arange(int(lengths.max())) < lengths[:, None]
        inputs[name] = Memory(torch.cat([each[name] for each in pictures]), len(pictures), present)
    return inputs


def teach(model, inputs, captions, owners):
    """Word logits, with the tag logits after them where there are any."""
    context = TeacherForcing(captions, owners, CPU)
    states = model.decode(model.encode(inputs), context)
    tags = [] if states.tags is None else [states.tags]
    return torch.cat([model.classify(states.words), *tags], dim=1)[: context.count]


def search(models, inputs, **settings):
    settings, members = DecodeSettings(**settings), [(model, model.encode(inputs)) for model in models]
    return beam_search(CaptionerStepper(members, settings.beam), settings)


def draw(model, inputs, count, max_words, **options):
    return sample(CaptionerStepper([(model, model.encode(inputs))], count), max_words, **options)


@pytest.fixture(params=CAPTIONERS)
def name(request):
    return request.param


def test_no_position_sees_a_later_word_or_tag(name):
    model, caption = make(name), [5, 6, 7, 8, 9, END]
    before = teach(model, batch([1]), [caption], [0])
    for place in range(5):
        after = teach(model, batch([1]), [[*caption[:place], 11, *caption[place + 1 :]]], [0])
        torch.testing.assert_close(after[: place + 1], before[: place + 1])
        assert not torch.allclose(after[place + 1], before[place + 1], atol=1e-4)


@pytest.mark.parametrize("sees", SIGHTS)
def test_padding_and_neighbours_change_nothing(name, sees):
    model, caption = make(name, sees, concepts="tokens" if len(sees) > 1 else "vector"), [5, 6, 7, END]
    alone = teach(model, batch([4]), [caption], [0])
    crowd = teach(model, batch([3, 4, 5]), [[9] * 14, [8, 8, END], caption, [4, END], [3] * 7], [0, 1, 1, 1, 2])
    torch.testing.assert_close(crowd[17:21], alone, atol=1e-5, rtol=1e-4)
    (one,), among = search([model], batch([4]), max_words=6), search([model], batch(range(12)), max_words=6)[4]
    assert [found.words for found in one] == [found.words for found in among]


def test_gradients_of_a_batch_are_the_sum_of_its_images(name):
    model, captions = make(name).train(), [[5, 6, END], [7] * 9, [8, 9, 10, END]]

    def gradients(seeds, chosen, owners):
        model.zero_grad()
        teach(model, batch(seeds), chosen, owners).square().sum().backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])

    apart = gradients([1], captions[:2], [0, 0]) + gradients([2], captions[2:], [0])
    torch.testing.assert_close(gradients([1, 2], captions, [0, 0, 1]), apart, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("sees", SIGHTS)
@pytest.mark.parametrize("cpu_attention", ["fused", "plain"])
@torch.no_grad()
def test_cached_decoding_equals_uncached(name, sees, cpu_attention):
    model, inputs = make(name, sees, cpu_attention=cpu_attention), batch([1, 2, 3])
    memories, context = model.encode(inputs), Decoding(3, 2, CPU)
    beams, random = {image: [[], []] for image in range(3)}, np.random.default_rng(0)
    for step in range(6):
        cached = model.classify(model.decode(memories, context).words).view(len(beams), 2, -1)
        for row, (image, prefixes) in enumerate(beams.items()):
            for beam, prefix in enumerate(prefixes):
                whole = teach(model, batch([image + 1]), [[*prefix, END]], [0])[-1, :WORDS]
                torch.testing.assert_close(cached[row, beam], whole, atol=1e-5, rtol=1e-4)
        words, parents = random.integers(3, WORDS, (len(beams), 2)), random.integers(0, 2, (len(beams), 2))
        beams = {
            i: [[*b[p], w] for p, w in zip(parents[n], words[n], strict=True)] for n, (i, b) in enumerate(beams.items())
        }
        context.advance(torch.tensor(words), torch.tensor(parents), torch.tensor([0, 2]) if step == 2 else None)
        beams.pop(1 if step == 2 else None, None)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search(name, penalty):
    words, most = 6, 3
    model = make(name, words=words)
    model.classify.weight *= 4
    # A caption that does not end by the limit is scored with the word that would have come next.
    every = [[*body, END] for count in range(1, most + 1) for body in itertools.product([3, 4, 5], repeat=count)]
    every += map(list, itertools.product([3, 4, 5], repeat=most + 1))
    found = search([model], batch(range(4), words), beam=108, max_words=most, length_penalty=penalty)
    for image, (best, *_) in enumerate(found):
        chances = teach(model, batch([image], words), every, [0] * len(every))[:, :words].log_softmax(-1)
        each = chances.gather(1, torch.tensor(np.concatenate(every))[:, None]).split([len(c) for c in every])
        score, caption = max((float(part.sum()) / len(c) ** penalty, c) for part, c in zip(each, every, strict=True))
        assert best.words == (caption if caption[-1] == END else caption[:most])
        assert best.score == pytest.approx(score, abs=1e-4)


def test_overfits_ten_images_and_is_ruined_by_shuffling_them(name):
    model, random = make(name, layers=1).train(), np.random.default_rng(0)
    captions = [[*random.integers(3, WORDS, random.integers(4, 8)).tolist(), END] for _ in range(10)]
    inputs, targets = batch(range(10)), torch.tensor(np.concatenate(captions))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(90):
        optimizer.zero_grad()
        functional.cross_entropy(teach(model, inputs, captions, range(10))[:, :WORDS], targets).backward()
        optimizer.step()
    cider = Cider([[caption] for caption in captions])
    right, moved = (
        [best.words for best, *_ in search([model.eval()], batch(o))]
        for o in (range(10), np.roll(range(10), 1).tolist())
    )
    assert right == captions
    assert cider.score(moved, range(10)).mean() < 0.1 * cider.score(right, range(10)).mean()


def test_no_caption_is_empty_or_holds_a_special_word(name):
    model = make(name)
    with torch.no_grad():
        model.classify.bias[[START, UNKNOWN, END]] = torch.tensor([30.0, 30.0, 20.0])
    inputs = batch(range(3))
    drawn = [caption for image in draw(model, inputs, 4, 5) for caption in image]
    for caption in drawn + [found.words for image in search([model], inputs) for found in image]:
        assert caption[0] != END and caption[-1] == END and not {START, UNKNOWN} & set(caption)


def test_a_beam_of_one_is_greedy(name):
    model, inputs = make(name), batch(range(8))
    with torch.no_grad():
        model.classify.bias[END] += 0.7
    drawn = draw(model, inputs, 3, 9, greedy_first=True)
    assert [best.words for best, *_ in search([model], inputs, beam=1, max_words=9)] == [image[0] for image in drawn]


@pytest.mark.parametrize("name", ["pos-sat", "pos-dat"])
def test_the_word_loss_reaches_the_tag_predictor_and_the_tag_loss_nothing_else(name):
    model = make(name)

    def reached(columns):
        model.zero_grad()
        teach(model, batch([1]), [[5, 6, 7, END]], [0])[:, columns].log_softmax(-1)[:, 3].sum().backward()
        return {key for key, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()}

    predictor = {key for key, _ in model.named_parameters() if key.startswith("tag_predictor.")}
    assert reached(slice(WORDS, None)) == predictor
    assert reached(slice(WORDS)) >= {key for key in predictor if ".encoder." in key}


@torch.no_grad()
def test_samples_follow_the_models_distribution():
    model, inputs = make("transformer", words=7), batch([1], 7)
    model.classify.weight *= 3
    torch.manual_seed(0)
    (drawn,) = draw(model, inputs, 2000, 1, temperature=2.0)
    expected = (teach(model, inputs, [[END]], [0])[0, 3:] / 2).softmax(-1)
    assert np.bincount([caption[0] for caption in drawn])[3:] / 2000 == pytest.approx(expected.numpy(), abs=0.03)


@torch.no_grad()
def test_an_ensemble_averages_its_members_probabilities():
    models, inputs = [make("cm-lstm"), make("pos-dat", seed=1)], batch([2])
    for model in models:
        model.classify.bias[END] += 2
    best = search(models, inputs)[0][0]
    mean = sum(teach(model, inputs, [best.words], [0])[:, :WORDS].softmax(-1) for model in models) / 2
    assert best.score == pytest.approx(
        sum(math.log(mean[place, word]) for place, word in enumerate(best.words)), abs=1e-4
    )


@pytest.mark.parametrize("words", [5, 1023, 1024, 9487])
def test_the_blockwise_top_words_are_the_true_ones(words):
    scores = torch.randn(50, words, generator=torch.Generator().manual_seed(words))
    scores[:10, -3:] += 9
    for ours, stock in zip(_top(scores, 4), scores.topk(4), strict=True):
        assert torch.equal(ours, stock)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_and_its_gradient_equal_pytorchs(smoothing):
    torch.manual_seed(0)
    logits, targets, weights = (5 * torch.randn(30, 50)).requires_grad_(), torch.randint(50, (30,)), torch.randn(30)
    ours = cross_entropy(logits, targets, weights, smoothing)
    stock = (functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing) * weights).sum()
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(torch.autograd.grad(3 * ours, logits), torch.autograd.grad(3 * stock, logits))


@pytest.mark.parametrize("training", [False, True])
def test_attention_equals_pytorchs(training):
    torch.manual_seed(0)
    ours, stock = Attention(ModelSettings(width=32, heads=4)), torch.nn.MultiheadAttention(32, 4, batch_first=True)
    stock.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    stock.in_proj_bias.data, stock.out_proj = torch.cat([ours.query.bias, ours.key_value.bias]), ours.output
    context, items = TeacherForcing([[3] * 5], [0], CPU), torch.randn(4, 32)
    x = torch.randn(len(context.words), 32)
    with torch.set_grad_enabled(training):
        expected = stock(x[:5], x[:5], x[:5], attn_mask=torch.ones(5, 5, dtype=torch.bool).triu(1))[0]
        torch.testing.assert_close(ours.causal(x, x, context)[:5], expected)
        for memory in (items, items[:1]):
            found = ours.cross(x, Memory(memory, 1), TeacherForcing([[3] * 5], [0], CPU))
            torch.testing.assert_close(found[:5], stock(x[:5], memory, memory)[0])


def test_dropout_drops_its_share_evenly_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(20_000, 8))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.1] * 8, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("patch_dropout", "most_patches", "seen"),
    [(0.5, None, [2, 4]), (0.5, 3, [2, 3]), (0.5, 99, [2, 4]), (0.0, 3, [4, 9])],
)
def test_training_hides_a_share_of_each_grid_and_then_any_beyond_the_most(patch_dropout, most_patches, seen):
    features = picture(0)
    for sight, expected in zip(("grid", "patches"), seen, strict=True):
        model = make("transformer", (sight,), patch_dropout=patch_dropout, most_patches=most_patches)
        inputs = {sight: Memory(features[sight], 1)}
        assert len(model.train().encode(inputs)[0].states) == expected
        assert len(model.eval().encode(inputs)[0].states) == len(features[sight])
