"""Free text is learned from without any row seeing its own outcome, and no person is stored."""

import json
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bottomline import CostBenefitMatrix, InputError, evaluate, load_policy
from bottomline.data.dataset import Dataset
from bottomline.data.free_text import is_free_text, is_personal
from bottomline.data.splitting import make_folds
from bottomline.data.words import TOKENIZERS, joined, words_of
from bottomline.features.cross_fitting import cross_fit
from bottomline.features.encoders import FOR_TREES
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextModel, texts_of

FILLER = ["the", "parcel", "came", "on", "time", "and", "my", "order", "was", "in", "a", "box"]
SYLLABLES = [one + other for one in "bdfgklmnprst" for other in "aeiou"]
COSTS = CostBenefitMatrix(false_positive=-1, false_negative=-2)


def made_up_words(count, seed):
    return ["".join(one) for one in np.random.default_rng(seed).choice(SYLLABLES, (count, 3))]


def notes(rows=900, seed=0):
    """Complaints say "broken" more often than other notes do."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.3).astype(int)
    words = np.where(rng.random(rows) < np.where(y, 0.85, 0.15), "broken", "lovely")
    texts = [" ".join([*rng.choice(FILLER, 6), word]).capitalize() for word in words]
    return pd.DataFrame({"note": texts, "size": rng.normal(size=rows)}), y


def saved_bytes(policy, folder):
    policy.save(folder)
    return b"".join(file.read_bytes() for file in folder.iterdir()).lower()


FIRST, LAST, MIDDLE = (pd.Series(made_up_words(300, seed)) for seed in range(3))
NAMES = (FIRST + " " + LAST).str.title()


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("x", notes()[0]["note"], True),
        ("x", notes()[0]["note"].str.upper(), True),
        ("x", notes()[0]["note"].where(np.arange(900) % 4 == 0), True),
        ("x", ["".join(chr(0x4E00 + n * k % 97) for k in range(8)) for n in range(90)], True),
        ("description", NAMES, False),
        ("x", NAMES, False),
        ("x", NAMES.str.lower(), False),
        ("x", NAMES.str.upper() + " " + MIDDLE.str.upper(), False),
        ("x", (LAST + ", mrs. " + FIRST + " (" + MIDDLE + " " + LAST + ")").str.title(), False),
        ("Name", FIRST + " de la " + LAST + " " + MIDDLE, False),
        ("x", "12 " + FIRST.str.title() + " Street, " + LAST.str.title(), False),
        ("x", "12 " + FIRST + " street, " + LAST + " north", False),
        ("x", FIRST + "." + LAST + "@example.org", False),
        ("x", "https://example.org/" + FIRST + "/" + LAST, False),
        ("notes", FIRST + "-4f2a-" + LAST, False),
        ("x", notes()[0]["note"][:60].repeat(20), False),
    ],
)
def test_prose_is_told_from_names_codes_and_categories(header, values, expected):
    assert is_free_text(pd.Series(values, name=header)) == expected


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("x", NAMES[:9] + " <" + FIRST[:9] + "@example.org>", True),
        ("x", [f"+44 7700 900{number:03}" for number in range(9)], True),
        ("x", [f"(555) 010-{number:04}" for number in range(9)], True),
        ("x", "19 " + FIRST + " Street, " + LAST, True),
        ("Mobile", [f"07700 900{number:03}" for number in range(90)], True),
        ("CUSTNAME", NAMES, True),
        ("Reviewer", NAMES, True),
        ("customer", "C-" + FIRST, False),
        ("town", NAMES, False),
        ("x", FIRST + ".example.org", False),
        ("x", notes()[0]["note"] + " and so please write back to me at jo@example.org", False),
    ],
)
def test_personal_data_is_found_even_if_it_recurs(header, values, expected):
    assert is_personal(pd.Series(values, name=header).repeat(10)) == expected


def test_a_few_categories_are_not_personal_whatever_their_header():
    assert not is_personal(pd.Series(["Dresses", "Knits"] * 100, name="name"))


@given(st.text())
def test_no_term_holds_a_digit_or_an_address(text):
    (tidied,) = texts_of(pd.Series([f"{text} zq.xq@example.org".encode(errors="ignore").decode()]))
    terms = " ".join(words_of(tidied))
    assert not {*terms} & {*"0123456789@"}
    assert terms == " ".join(words_of(tidied.removesuffix("zq.xq@example.org")))


@pytest.mark.parametrize("count", [3, 5])
def test_no_feature_of_a_fold_reads_the_outcomes_of_its_validation_rows(count):
    X, y = notes(300)
    dataset, features = Dataset(X, y), FeaturePipeline.fit(X, (), FOR_TREES)
    folds, flipped = make_folds(count, dataset, 0), y.copy()
    flipped[folds[0].validation] ^= 1
    before, after = (cross_fit(features, Dataset(X, one), folds).by_fold for one in (y, flipped))
    np.testing.assert_array_equal(before[0][1], after[0][1])
    assert not np.allclose(before[1][1], after[1][1])


def test_text_without_signal_shows_none_in_training(tune):
    rng, words = np.random.default_rng(0), made_up_words(400, 0)
    X = pd.DataFrame({"note": [" ".join(rng.choice(words, 20)) for _ in range(600)]})
    y = rng.integers(2, size=600)
    fitted = cross_fit(FeaturePipeline.fit(X, (), FOR_TREES), Dataset(X, y), [])
    assert roc_auc_score(y, fitted.prepared["note_score"]) < 0.6
    assert roc_auc_score(y, fitted.features.transform(X)["note_score"]) > 0.8
    assert tune(n_iter=1).fit(X, y).best_score_ < -0.68


def test_a_policy_earns_from_text_and_decides_alike_everywhere(tune, tmp_path):
    search, (X, y) = tune(scoring=COSTS).fit(*notes()), notes(600, seed=1)
    X.loc[:3, "note"] = [None, "", "N/A", "wholly unknown words ✓"]
    search.policy_.save(tmp_path)
    decided, report = load_policy(tmp_path).decide(X, reasons=1), evaluate(search, X, y)
    assert (decided["decision"] == X["note"].str.contains("broken", na=False)).mean() > 0.9
    assert decided["probability"].equals(report.ledger["probability"])
    alone = [search.policy_.decide_one(row)["probability"] for row in X[:8].to_dict("records")]
    assert alone == decided["probability"][:8].tolist()
    assert search.policy_.prepare(X[:3])["note_score"].isna().all()
    assert decided.query("decision == 1")["reason_1"].str.match('note says "broken"').mean() > 0.9
    effect = report.figures["effects"]["features"][0]
    assert (effect["column"], effect["raises"][:8], effect["lowers"][:8]) == (
        "note",
        '"broken"',
        '"lovely"',
    )
    assert "length of note" in [one["column"] for one in report.figures["checks"]["drift"]]


def test_text_works_with_several_classes_an_array_and_an_own_estimator(tune):
    X, y = notes()
    y = np.where(X["size"] > 1, 2, y)
    X.loc[::9, "note"] = None
    search = tune(LogisticRegression(max_iter=2000), n_iter=1).fit(X.to_numpy(), y)
    assert (search.predict(X.to_numpy()) == y).mean() > 0.75


def test_a_policy_stores_no_text_no_rare_word_and_no_person(tune, tmp_path):
    X, y = notes()
    customer = np.arange(len(X)) % 300
    X = X.assign(
        full_name=NAMES.to_numpy()[customer], login=(FIRST + "@example.org").to_numpy()[customer]
    )
    X.loc[:8, "note"] += " says Quenneville"
    X.loc[20:60, "note"] = "Please ring Zabriskie about this order"
    X.loc[100:200, "note"] += " write to help@oddsite.example or 0171555"
    customer[300:330] = 7
    X.loc[300:329, "note"] += " yours Okonkwo"
    policy = tune(scoring=COSTS, n_iter=1).fit(X, y, groups=customer).policy_
    stored = saved_bytes(policy, tmp_path)
    assert b'"broken"' in stored
    private = [
        "quenneville",
        "zabriskie",
        "oddsite",
        "0171555",
        "okonkwo",
        *NAMES.str.lower(),
        "@example",
    ]
    assert [word for word in private if word.encode() in stored] == []
    assert dict(policy.predictor.features.left_out) == {
        "full_name": "personal",
        "login": "personal",
    }


@pytest.mark.parametrize("share", [1.0, 0.4])
def test_text_that_gives_the_outcome_away_is_a_leak(tune, share):
    X, y = notes()
    X.loc[(y == 1) & (np.arange(len(y)) % 10 < 10 * share), "note"] += " refund issued"
    with pytest.raises(InputError, match="'note' alone gives away"):
        tune(scoring=COSTS).fit(X, y)
    tune(scoring=COSTS, n_iter=1, confirmed=["note"]).fit(X, y)


# The last two words of each speak of a broken and of a lovely parcel.
SCRIPTS = {
    "Title Case": ("Box Came Today Shop Red Blue Size Price Home Post Broken Lovely", " "),
    "Greek": ("κουτί ήρθε σήμερα μαγαζί μπλε νούμερο τιμή σπίτι δέμα χρώμα σπασμένο υπέροχο", " "),
    "Hebrew": ("קופסה הגיע היום חנות אדום כחול מידה מחיר בית דואר שָׁבוּר נֶהְדָּר", " "),
    "Tamil": ("பெட்டி வந்தது இன்று கடை சிவப்பு நீலம் அளவு விலை வீடு தபால் உடைந்த அழகான", " "),
    "Thai": ("กล่อง มา วันนี้ ร้าน แดง ฟ้า ขนาด ราคา บ้าน ส่ง พัง สวย", ""),
    "Khmer": ("ប្រអប់ មក ថ្ងៃ ហាង ក្រហម ខៀវ ទំហំ តម្លៃ ផ្ទះ ផ្ញើ ខូច ស្អាត", ""),
    "Korean": ("상자 왔다 오늘 가게 빨강 파랑 크기 가격 집 우편 깨짐 좋음", ""),
    "Chinese": ("盒子 来了 今天 商店 红色 蓝色 大小 价钱 家 邮局 碎裂 满意", ""),
}


def notes_in(script, length, extra=""):
    rng, (words, space) = np.random.default_rng(0), SCRIPTS[script]
    *filler, broken, lovely = words.split()
    y = rng.integers(2, size=500)
    verdicts = np.where(y ^ (rng.random(500) < 0.1), broken, lovely)
    parts = (rng.permutation([*rng.choice(filler, length - 1), one, extra]) for one in verdicts)
    return pd.DataFrame({"x": [space.join(filter(None, one)) for one in parts]}), y


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(("length", "extra"), [(3, ""), (6, "\uff14\uff12")])
def test_short_notes_are_learned_in_any_script_with_or_without_a_number(
    tune, script, length, extra
):
    X, y = notes_in(script, length, extra)
    search = tune(models=["lightgbm"], n_iter=1, cv=2).fit(X[:350], y[:350])
    assert roc_auc_score(y[350:], search.predict_proba(X[350:])[:, 1]) > 0.82


def test_contact_details_between_unspaced_words_are_not_stored(tune, tmp_path):
    X, y = notes_in("Chinese", 8, "wang@oddsite.example邮局13800138000家٣٤٦٨٩")
    policy = tune(models=["lightgbm"], n_iter=1, cv=2).fit(X, y).policy_
    policy.save(tmp_path)
    words = json.loads(next(tmp_path.glob("text-*.json")).read_text())["words"]
    assert "碎裂" in words
    assert all("一" <= letter <= "鿿" for letter in "".join(words))
    assert load_policy(tmp_path).decide(X).equals(policy.decide(X))


@pytest.mark.parametrize("space", ["", "\u3000"])
def test_names_in_any_script_are_personal(space):
    names = [f"{last}{space}{first}" for last in "王李张刘陈杨黄赵" for first in "伟芳娜敏静丽强磊"]
    assert is_personal(pd.Series(names * 3, name="customer"))


@pytest.mark.filterwarnings("ignore:There was time for only")
def test_under_a_short_timeout_text_is_learned_from_fewer_rows(tune, monkeypatch):
    rows, fit = [], LogisticRegression.fit
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(
        LogisticRegression, "fit", lambda *given: rows.append(len(given[2])) or fit(*given)
    )

    def most_rows(timeout):
        rows.clear()
        tune(models=["lightgbm"], n_iter=1, timeout=timeout, confirmed=["note"]).fit(*notes())
        return max(rows)

    assert most_rows(0.001) < most_rows(60) == most_rows(None) == 900


PIECES = [
    "not",
    "good",
    "caf\u00e9",
    "\u665a",
    "\u4e86",
    "\u0915\u093f",
    "a",
    "7",
    "@",
    ",",
    " ",
    " ",
    " ",
]
TEXTS = st.lists(
    st.lists(st.sampled_from(PIECES), max_size=25).map("".join), min_size=1, max_size=6
)


@given(TEXTS, TEXTS, st.sampled_from(sorted(TOKENIZERS)))
def test_scores_are_those_of_scikit_learns_tf_idf(known, new, version):
    def terms_of(text):
        words = TOKENIZERS[version](text)
        return [*words, *map(joined if version > 1 else " ".join, pairwise(words))]

    terms = sorted({term for text in [*known, "not good"] for term in terms_of(text)})[::-1]
    terms = [term for place, term in enumerate(terms) if place % 3 < 2]  # Some pairs lose a word.
    rng = np.random.default_rng(0)
    idf, weights = rng.uniform(1, 5, len(terms)), rng.normal(size=(len(terms), 3))
    theirs = TfidfVectorizer(analyzer=terms_of, vocabulary=terms, sublinear_tf=True)
    theirs.idf_, texts = idf, [one for one in known + new if one] or ["a"]
    ours = TextModel(terms, idf, weights, np.ones(3), version).scores(texts)
    np.testing.assert_allclose(ours, theirs.transform(texts) @ weights + 1, atol=1e-12)
