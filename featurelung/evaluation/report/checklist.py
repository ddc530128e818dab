"""The items of the CLEAR checklist (Kocak et al. 2023) that a run can answer, in our own words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from featurelung.evaluation.report import methods
from featurelung.evaluation.report.steps import phrase_of, topic_of
from featurelung.inference.resolver import resolve

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_NONE = "None in this model."
# An item's number, its question, the topics that answer it, and what to say without them.
_ITEMS: tuple[tuple[int, str, list[str], str], ...] = (
    (15, "How were the patients split?", ["split"], ""),
    (17, "Which predictors are not from the image?", ["covariates"], _NONE),
    (19, "Where are the regions from?", ["segmentation"], _NONE),
    (21, "How were the images prepared?", ["preprocessing"], _NONE),
    (22, "Were they resampled?", ["resampling"], _NONE),
    (23, "How were intensities binned?", ["discretisation"], _NONE),
    (24, "Which filtered images were measured?", ["maps"], _NONE),
    (25, "Which software measured them?", ["software"], ""),
    (26, "Which families of features?", ["features"], _NONE),
    (27, "How many features?", ["count"], "They were not counted."),
    (28, "What are all the other settings?", [], "settings.json has each, defaults included."),
    (29, "What was done about missing values?", ["missing"], "Nothing was imputed."),
    (30, "What was done about rare classes?", ["imbalance"], _NONE),
    (
        31,
        "Do the features survive another outline?",
        ["reliability"],
        "The model does not test it.",
    ),
    (32, "How were the features scaled?", ["scaling"], _NONE),
    (33, "How were they made fewer?", ["selection", "transformation"], _NONE),
    (34, "Which model was fitted?", ["model"], ""),
    (35, "What was tuned, and on whom?", ["tuning"], "Nothing beyond what the steps above say."),
    (36, "How were confounders handled?", ["confounders"], _NONE),
    (38, "Is the test internal or external?", ["test"], ""),
    (39, "Which metrics?", ["metrics"], ""),
    (40, "How was uncertainty measured?", ["uncertainty"], "It was not."),
    (41, "How were models compared?", ["comparison"], "They were not."),
    (42, "Against which simpler models?", ["baselines"], "No baseline was run."),
    (43, "What does the model lean on?", ["importances"], "It was not measured."),
    (44, "Who were the patients?", [], "See patients.csv."),
    (45, "Who was left out?", ["flow"], "No row that was given to the evaluation."),
    (47, "How well does it do?", [], "See metrics.csv, which has test scores only."),
    (48, "How does that compare with the simpler models?", ["results"], "No baseline was run."),
    (55, "Can the settings be shared?", [], "Share settings.json."),
)
# Their steps' phrases say more than the sentences that list them among others.
_OF_STEPS = (
    *("segmentation", "preprocessing", "resampling", "missing", "reliability"),
    *("scaling", "selection", "transformation", "confounders"),
)


def clear_sheet(result: Evaluation) -> pd.DataFrame:
    """Return each `item` and its `question`, with a column of answers for each model."""
    sheet = pd.DataFrame([item[:2] for item in _ITEMS], columns=["item", "question"])
    for model in result.models:
        said = list(dict.fromkeys(_sentences(result, model)))
        sheet[f"answer for {model}"] = [
            " ".join(text for topic, text in said if topic in topics) or otherwise
            for _, _, topics, otherwise in _ITEMS
        ]
    return sheet


def _sentences(result: Evaluation, model: str) -> Iterator[methods.Sentence]:
    branches = resolve(result.models[model]).of_branches()
    for step in (step for branch in branches for step in methods.plain_steps(branch)):
        if (topic := topic_of(step)) in _OF_STEPS:
            phrase = phrase_of(step)
            yield topic, f"{phrase[0].upper()}{phrase[1:]}."
    yield from methods.data_sentences(result)
    yield from methods.model_sentences(result, model)
    yield from methods.study_sentences(result)
    if result.study.is_outside:
        yield "test", "On patients who were given apart. Say where they are from."
    elif column := result.settings.leave_out:
        yield "test", f"Internal-external: each {column} was tested by a model of the others."
    else:
        yield "test", f"Internal ({result.headline}), unless the test patients are from elsewhere."
    if not result.rows_of(result.within_sites, model).empty:
        yield "confounders", "The score within sites is in within_sites.csv."
    if not result.rows_of(result.importances, model).empty:
        yield "importances", "Permutation importances on test patients are in importances.csv."
    if not result.rows_of(result.comparisons, model).empty:
        yield "results", "The paired differences are in comparisons.csv."
