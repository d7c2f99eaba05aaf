"""The migration from format 4. It renames some fields and weights, and gives the text of still
earlier formats record types of its own, so that the present classes need not know of it."""

import re

from .._utils.records import Record, map_records, renaming


def migrate_format_4(state: Record) -> Record:
    converters = {
        "dealing": renaming("fold_assignment", cuts=None, is_aggregated=None),
        "ensemble": renaming("ensemble", dealing="fold_assignment"),
        "unlike_folds": renaming("unlike_folds", dealing="fold_assignment"),
        "level": renaming("level", cushion="spread_offset"),
        "fold": _with_weight_names,
        "categories": _categories,
        "tag_vocabulary": _tag_vocabulary,
    }
    return state | {"fitted": map_records(converters, state["fitted"])}


def _with_weight_names(fold: Record) -> Record:
    def renamed(name: str) -> str:
        return re.sub(r"^context\.", "auxiliary.", re.sub(r"^head\.", "output.", name))

    return fold | {"weights": {renamed(name): x for name, x in fold["weights"].items()}}


def _categories(group: Record) -> Record:
    has_ngrams = any(text["type"] == "ngram_encoder" for text in group.get("texts", {}).values())
    return group | {"type": "ngram_categories"} if has_ngrams else group


def _tag_vocabulary(tags: Record) -> Record:
    return tags | {"type": "word_tags"} if tags.get("separator") == " " else tags
