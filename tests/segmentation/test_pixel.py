import pickle
import warnings

import cv2
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import featurelung as fl
from featurelung.segmentation.pixel_features import Framing, spaced_slices
from featurelung.segmentation.pixel_labels import Labels, read_labels
from featurelung.segmentation.pixel_sampling import Example, chosen_slices, draw_pixels, swollen

pytestmark = pytest.mark.filterwarnings("error")

SIDE = 48
ROWS, COLUMNS = np.indices((SIDE, SIDE))
LUNG = np.hypot(ROWS - 22, COLUMNS - 24) < 17


def quick(*regions, **settings):
    settings.setdefault("classifier", fl.LogitBoostClassifier(10, 0.6, 4))
    return fl.PixelSegmenter(regions or ("spot",), **settings)


def chest(seed, depth=None):
    """Return pixels, the lung, and a hazy ball in it."""
    rng = np.random.default_rng(seed)
    row, column = rng.integers(15, 30, 2)
    z = 0 if depth is None else 1.2 * (np.arange(depth)[:, None, None] - depth // 2)
    spot = (np.sqrt((ROWS - row) ** 2 + (COLUMNS - column) ** 2 + z**2) < 6.1) & LUNG
    lung = np.broadcast_to(LUNG, spot.shape)
    return (
        np.where(spot, -450, np.where(lung, -850, 40)) + rng.normal(0, 30, spot.shape),
        lung,
        spot,
    )


def record(seed, depth=None, *, annotate=None, earlier=None, **facts):
    pixels, lung, spot = chest(seed, depth)
    facts = {"spacing": 2, "patient": f"p{seed}", "units": "hu"} | facts
    masks = {"lung": lung} | ({"spot": earlier(spot)} if earlier else {})
    annotations = annotate(spot) if annotate else {"spot": spot}
    return fl.LungImage(pixels, masks=masks, annotations=annotations, **facts)


def records(count=3, depth=None, **options):
    return [record(seed, depth, **options) for seed in range(count)]


def dice(segmenter, image, region="spot"):
    return fl.segmentation_metrics(segmenter.transform([image]), region=region)["dice"]


def only_slices(*levels):
    def annotate(spot):
        return {"spot": spot & np.isin(np.arange(len(spot)), levels)[:, None, None]}

    return annotate


def strokes(spot):
    middle = int(spot.sum(axis=1).argmax())
    lines = np.isin(ROWS, (middle, 8, 36)) | (COLUMNS == 12)
    return {"spot": spot & lines, "background": lines & ~ndimage.binary_dilation(spot)}


@pytest.fixture(scope="module")
def taught():
    return quick().fit(records())


class TestLearning:
    def test_finds_the_region_in_a_new_patient(self, taught):
        assert dice(taught, record(9)) > 0.9
        assert len(taught.feature_names_) == taught.classifiers_["spot"].n_features_in_

    def test_does_not_read_the_annotations_of_new_images(self, taught):
        blank = record(9, annotate=lambda spot: {"spot": ~spot})
        found = [image.masks["spot"] for image in taught.transform([blank, record(9)])]
        np.testing.assert_array_equal(*found)

    def test_slices_teach_for_scans_thick_and_thin(self, taught):
        assert dice(taught, record(9, 15, spacing=(5, 2, 2))) > 0.85
        pixels, lung, spot = (part.repeat(4, 0) for part in chest(9, 15))
        thin = fl.LungImage(pixels, masks={"lung": lung}, spacing=(0.6, 2, 2))
        found = taught.transform([thin])[0].masks["spot"]
        assert fl.segmentation_metrics(spot, found)["dice"] > 0.85

    def test_filters_are_in_millimetres(self, taught):
        pixels, lung, spot = (part.repeat(3, 0).repeat(2, 1) for part in chest(9))
        finer = fl.LungImage(pixels, masks={"lung": lung}, spacing=(2 / 3, 1))
        found = taught.transform([finer])[0].masks["spot"]
        assert fl.segmentation_metrics(spot, found)["dice"] > 0.9

    def test_scans_teach_with_their_place_in_the_chest(self):
        segmenter = quick().fit(records(2, 15))
        assert "height" in segmenter.feature_names_
        assert dice(segmenter, record(9, 15)) > 0.85
        with pytest.raises(ValueError, match="whole scans"):
            segmenter.transform([record(9)])[0].load().mask("spot")

    def test_grey_exports_of_one_slice_agree(self):
        def exported(seed, gain=0.2, offset=200):
            pixels, lung, spot = chest(seed)
            return fl.LungImage(
                gain * pixels + offset,
                masks={"lung": lung},
                annotations={"spot": spot},
                units="grey",
                patient=seed,
            )

        segmenter = quick(resolution_mm=3).fit([exported(seed) for seed in range(3)])
        assert not segmenter.uses_spacing_
        assert dice(segmenter, exported(9)) > 0.9
        assert dice(segmenter, exported(9, 30, 40000)) == pytest.approx(
            dice(segmenter, exported(9))
        )

    def test_a_margin_reaches_beyond_the_lung_and_no_further(self):
        def wet(seed):
            pixels, lung, _ = chest(seed)
            fluid = (np.hypot(ROWS - 28, COLUMNS - 24) < 17) & ~lung
            pixels[fluid] -= 60
            return fl.LungImage(
                pixels, masks={"lung": lung}, annotations={"fluid": fluid}, spacing=2, patient=seed
            )

        images = [wet(seed) for seed in range(3)]
        with pytest.raises(ValueError, match="margin_mm"):
            quick("fluid").fit(images)
        assert dice(quick("fluid", margin_mm=20).fit(images), wet(9), "fluid") > 0.85
        with pytest.warns(fl.DataWarning, match="cannot be found"):
            near = quick("fluid", margin_mm=6).fit(images).transform([wet(9)])[0].masks["fluid"]
        assert 0 < 2 * ndimage.distance_transform_edt(~LUNG)[near].max() <= 6

    def test_without_a_lung_it_searches_the_whole_image(self):
        images = [
            fl.LungImage(chest(seed)[0], annotations={"lung": LUNG}, spacing=2) for seed in range(3)
        ]
        assert dice(quick("lung", within=None).fit(images[:2]), images[2], "lung") > 0.95
        with pytest.raises(ValueError, match=r"no 'lung' mask.*DeepLab"):
            quick("lung").fit(images)

    def test_regions_overlap_only_if_their_annotations_do(self):
        def annotate(spot):
            return {"spot": spot, "air": LUNG & ~spot, "core": ndimage.binary_erosion(spot)}

        segmenter = quick("spot", "air", "core").fit(records(annotate=annotate))
        masks = segmenter.transform([record(9)])[0].masks
        assert not (masks["spot"] & masks["air"]).any()
        assert (masks["spot"] & masks["core"]).sum() > 40

    @pytest.mark.parametrize(
        "classifier",
        [
            make_pipeline(StandardScaler(), RidgeClassifier()),
            make_pipeline(StandardScaler(), KNeighborsClassifier(3)),
            GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [2, 3]}, cv=2),
        ],
    )
    def test_any_classifier(self, classifier):
        assert dice(quick(classifier=classifier).fit(records()), record(9)) > 0.85
        assert not hasattr(classifier, "classes_")

    def test_images_without_lung_get_an_empty_mask(self, taught):
        for shape in ((SIDE, SIDE), (1, 1), (3, 1, 40)):
            for fill in (0, 1):
                masks = {"lung": np.full(shape, fill)}
                image = fl.LungImage(np.full(shape, -850), masks=masks, spacing=2)
                found = taught.transform([image])[0].masks["spot"]
                assert found.shape == shape
                assert not found.any()


class TestEarlierMasks:
    def test_a_good_one_is_kept_exactly(self):
        useless = DummyClassifier(strategy="uniform", random_state=0)
        segmenter = quick(classifier=useless).fit(records(earlier=lambda spot: spot))
        assert segmenter.kept_earlier_ == ("spot",)
        image = record(9, earlier=lambda spot: np.roll(spot, 3, 0))
        np.testing.assert_array_equal(
            segmenter.transform([image])[0].masks["spot"], image.masks["spot"]
        )

    @pytest.mark.parametrize("earlier", [lambda spot: np.roll(spot, 4, 0), np.zeros_like])
    def test_a_poor_one_is_replaced(self, earlier):
        segmenter = quick().fit(records(earlier=earlier))
        scores = segmenter.held_out_dice_["spot"]
        assert scores["learnt"] > scores["earlier"] + 0.2
        assert dice(segmenter, record(9, earlier=earlier)) > 0.85

    def test_they_are_features(self):
        def hidden(seed):
            _, lung, spot = chest(seed)
            masks = {"lung": lung, "hint": spot}
            return fl.LungImage(
                chest(seed + 50)[0], masks=masks, annotations={"spot": spot}, spacing=2
            )

        assert dice(quick().fit([hidden(seed) for seed in range(4)]), hidden(9)) > 0.9

    def test_a_mask_that_only_some_images_have_is_no_feature(self):
        segmenter = quick().fit([record(0, earlier=lambda spot: spot), record(1)])
        assert not any(name.startswith("spot") for name in segmenter.feature_names_)

    def test_one_patient_cannot_be_checked(self):
        with pytest.warns(fl.SafeguardWarning, match="two patients"):
            quick().fit(records(earlier=np.zeros_like), groups=["same"] * 3)

    def test_a_good_one_is_kept_without_ids_too(self):
        assert quick().fit(records(earlier=lambda spot: spot, patient=None)).kept_earlier_


class TestWhatIsLabelled:
    def test_an_image_without_the_annotation_teaches_nothing(self, taught):
        unlabelled = records(6, annotate=lambda spot: {})[3:]
        segmenter = quick().fit(records() + unlabelled)
        assert joblib.hash(segmenter.classifiers_) == joblib.hash(taught.classifiers_)

    @pytest.mark.parametrize("levels", [(7,), (4, 9), (6, 7, 8), (2, 3, 4, 5, 6, 7)])
    @pytest.mark.parametrize("as_slices", [False, True])
    def test_undrawn_slices_are_left_out_with_a_warning(self, levels, as_slices):
        scan = record(0, 15, annotate=only_slices(*levels))
        with pytest.warns(fl.DataWarning, match="labelled='slices'"):
            (labels,) = read_labels(scan.slices() if as_slices else [scan], ["spot"], None)
        assert tuple(np.flatnonzero(np.hstack(labels.is_labelled))) == levels

    def test_a_few_slices_teach_the_whole_scan(self):
        scans = records(2, 15, annotate=only_slices(4, 7))
        assert dice(quick(labelled="slices").fit(scans), record(9, 15)) > 0.8
        assert dice(quick(labelled="whole").fit(scans), record(9, 15)) < 0.6

    def test_a_drawing_that_tapers_is_whole(self):
        clear = record(1, 15, annotate=only_slices())
        (labels,) = read_labels([record(0, 15), clear], ["spot"], None)
        assert labels.way == "whole"
        assert np.all(labels.is_labelled)

    def test_a_blank_scan_among_partly_drawn_ones_is_left_out(self):
        scans = [record(0, 15, annotate=only_slices(7)), record(1, 15, annotate=only_slices())]
        with pytest.warns(fl.DataWarning, match="29 empty slices"):
            (labels,) = read_labels(scans, ["spot"], None)
        assert not labels.is_labelled[1].any()

    def test_a_dab_of_background_marks_a_slice_as_clear(self):
        def annotate(spot):
            dab = np.zeros_like(spot)
            dab[0, 0, 0] = True
            return only_slices(7)(spot) | {"background": dab}

        (labels,) = read_labels([record(0, 15, annotate=annotate)], ["spot"], "slices")
        assert np.flatnonzero(labels.is_labelled[0]).tolist() == [0, 7]

    def test_strokes_teach_the_whole_region(self):
        segmenter = quick().fit(records(annotate=strokes))
        assert segmenter.labelled_ == {"spot": "strokes"}
        assert dice(segmenter, record(9)) > 0.8

    @pytest.mark.parametrize("labelled", [None, "strokes"])
    def test_strokes_need_a_background(self, labelled):
        images = records(annotate=lambda spot: {"spot": (ROWS == 20) & LUNG})
        with pytest.raises(ValueError, match="'background'"):
            quick(labelled=labelled).fit(images)

    def test_a_missing_region_names_those_there_are(self):
        with pytest.raises(ValueError, match=r"no 'effusion'.*\['spot'\].*effusion_mask"):
            quick("effusion").fit(records())

    def test_chosen_slices_keep_each_patients_share_of_the_region(self):
        scans = [record(seed, 200) for seed in range(2)]
        (labels,) = read_labels(scans, ["spot"], "whole")
        weights = chosen_slices(labels, np.arange(2))
        assert len(weights) < 200
        assert sum(weights.values()) == pytest.approx(2)
        shown = sum(w for (row, index), w in weights.items() if labels.shows_region[row][index])
        assert shown == pytest.approx(np.sum(labels.shows_region) / 200)

    def test_many_patients_are_thinned_but_rare_findings_kept(self):
        shows = [np.array([row % 500 == 7]) for row in range(1000)]
        labels = Labels("spot", "whole", (), [np.array([True])] * 1000, shows)
        weights = chosen_slices(labels, np.arange(1000))
        assert len(weights) < 200
        assert weights[7, 0] == weights[507, 0] == 1
        assert sum(weights.values()) == pytest.approx(1000)


class TestSampling:
    @staticmethod
    def example(region, margin_mm, lung=LUNG):
        pixels = np.where(region, 10, np.where(lung, -850, 60))
        image = fl.LungImage(pixels, masks={"lung": lung}, spacing=2, units="hu").load()
        plane = Framing(2, 2, True, ("lung",), "lung", margin_mm, False).plane(image, 0)
        return Example(plane, np.float32(region), np.float32(~region), 0, 1)

    def test_the_odds_undo_the_sampling_around_the_region(self):
        rows, columns = np.indices((400, 400))
        radii = 2 * np.hypot(rows - 200, columns - 200)
        example = self.example(radii < 200, 0, np.ones((400, 400), bool))
        sample = draw_pixels([example], False, np.random.default_rng(0))
        # All the ring of 12 mm is drawn, and a third of the 30,000 rows from each other part.
        ring = np.pi * (106**2 - 100**2)
        assert np.bincount(sample.classes) == pytest.approx([10_000 + ring, 10_000], rel=0.02)
        assert sample.odds == pytest.approx(np.pi * 100**2 / 10_000, rel=0.02)

    @pytest.mark.parametrize("seed", range(4))
    def test_a_finding_beside_the_lung_swells_into_it_alone(self, seed):
        fluid = (np.hypot(ROWS - 28, COLUMNS - 24) < 17) & ~LUNG
        copy = swollen(self.example(fluid, 30), np.random.default_rng(seed))
        grown = copy.inside == 1
        assert grown[fluid].all()
        assert (grown & LUNG).any()
        assert 2 * ndimage.distance_transform_edt(~fluid)[grown].max() <= 30
        assert ndimage.distance_transform_edt(~LUNG)[grown & ~fluid].max() < 1.5
        np.testing.assert_allclose(copy.plane.pixels[grown], 10, atol=1e-3)
        assert not copy.plane.shares["lung"][grown].any()
        np.testing.assert_allclose(copy.inside + copy.outside, 1, atol=1e-6)

    def test_a_swollen_copy_has_the_place_of_a_scan_with_that_lung(self):
        def plane(lung):
            scan = fl.LungImage(
                chest(0, 15)[0], masks={"lung": np.stack([lung] * 15)}, spacing=(4, 2, 2)
            )
            return Framing(2, 2, True, ("lung",), "lung", 30, True).plane(scan.load(), 7)

        fluid = (np.hypot(ROWS - 28, COLUMNS - 24) < 17) & ~LUNG
        example = Example(plane(LUNG), np.float32(fluid), np.float32(~fluid), 0, 1)
        copy = swollen(example, np.random.default_rng(0))
        grown = (copy.inside == 1) & LUNG
        found, expected = dict(copy.plane.maps()), dict(plane(LUNG & ~grown).maps())
        limits = {
            "distance_3d": 4,
            "shadow_depth": 4,
            "shadow_front_to_back": 0.2,
            "above_12mm": 0.1,
        }
        for name, limit in limits.items():
            assert np.abs(found[name] - expected[name])[grown].mean() < limit, name

    def test_a_finding_in_the_lung_does_not_swell(self):
        assert swollen(self.example(chest(0)[2], 30), np.random.default_rng(0)) is None


class TestAsAnEstimator:
    def test_saved_and_refitted_models_agree(self, taught):
        saved = pickle.dumps(taught)
        assert b"featurelung.segmentation" not in saved
        assert b"sklearn" not in saved
        expected = taught.transform([record(9)])[0].masks["spot"]
        for twin in (pickle.loads(saved), clone(taught).fit(records())):
            np.testing.assert_array_equal(twin.transform([record(9)])[0].masks["spot"], expected)

    def test_a_refit_is_never_answered_from_the_cache(self):
        segmenter = fl.PixelSegmenter("spot").fit(records(1))
        (first,) = segmenter.transform([record(9)])
        before = first.masks["spot"]
        segmenter.fit(records(1, annotate=lambda spot: {"spot": LUNG & ~spot}))
        assert dice(segmenter, record(9)) < 0.2
        np.testing.assert_array_equal(first.masks["spot"], before)

    def test_evaluate_refits_it_without_the_test_patients(self):
        fits = []

        class Watched(fl.PixelSegmenter):
            def fit(self, X, y=None, groups=None):
                fits.append({image.patient for image in X})
                return super().fit(X, y, groups)

        segmenter = Watched("spot", classifier=DecisionTreeClassifier(max_depth=2))
        model = make_pipeline(segmenter, fl.IntensityFeatures("spot"), LogisticRegression())
        with warnings.catch_warnings(action="ignore"):
            frame = pd.DataFrame({"label": ["a", "b"] * 4, "patient": list("abcdefgh")})
            fl.evaluate(model, fl.Dataset(records(8), frame), cv=2)
        assert len(fits[0]) == len(fits[1]) == 4
        assert fits[0].isdisjoint(fits[1])

    def test_needs_a_fit(self):
        with pytest.raises(NotFittedError):
            quick().transform(records(1))

    @pytest.mark.parametrize(
        ("name", "value"),
        [(name, object()) for name in fl.PixelSegmenter().get_params()]
        + [("regions", ()), ("regions", ("a", "a")), ("regions", "background"), ("margin_mm", -1)],
    )
    def test_bad_parameters_are_named(self, name, value):
        with pytest.raises(ValueError, match=name):
            fl.PixelSegmenter(**{name: value}).fit(records(1))

    @pytest.mark.parametrize(
        ("facts", "fix"),
        [({"spacing": None}, "spacing="), ({"units": "grey"}, "units="), ({"spacing": 900}, "mm")],
    )
    def test_other_scales_are_refused(self, taught, facts, fix):
        with pytest.raises(fl.ImageError, match=fix):
            taught.transform([record(9, **facts)])[0].load().mask("spot")

    def test_a_margin_without_a_spacing_is_nominal_and_says_so(self):
        with pytest.warns(fl.DataWarning, match="350 mm"):
            quick(margin_mm=10).fit(records(1, spacing=None))


class TestFeatures:
    @pytest.mark.parametrize("sigma_mm", [1.5, 6, 24])
    def test_means_are_gaussian_in_millimetres(self, sigma_mm):
        pixels = cv2.resize(chest(0)[0].astype(np.float32), (192, 192))
        image = fl.LungImage(pixels, spacing=1.5, units="hu").load()
        plane = Framing(1.5, 2, True, (), None, 0, False).plane(image, 0)
        expected = ndimage.gaussian_filter(plane.pixels, sigma_mm / 1.5, mode="reflect")
        np.testing.assert_allclose(dict(plane.maps())[f"mean_{sigma_mm}mm"], expected, atol=25)

    def test_distances_are_in_millimetres(self):
        scan = record(0, 15, spacing=(4, 2, 2)).load()
        maps = dict(Framing(2, 2, True, ("lung",), "lung", 20, True).plane(scan, 7).maps())
        outside = 2 * ndimage.distance_transform_edt(~LUNG)
        depth = 2 * ndimage.distance_transform_edt(LUNG) - outside
        np.testing.assert_allclose(maps["lung_depth"], depth, atol=1)
        np.testing.assert_allclose(maps["distance_3d"], outside, atol=4)
        assert all(np.isfinite(values).all() for values in maps.values())

    @pytest.mark.parametrize(("index", "is_seen"), [(7, True), (10, True), (11, False)])
    def test_a_rib_closes_the_cage_on_nearby_slices(self, index, is_seen):
        pixels, lung, _ = chest(0, 15)
        pixels[7, 41:45] = 600
        scan = fl.LungImage(pixels, masks={"lung": lung}, spacing=(4, 2, 2), units="hu").load()
        maps = dict(Framing(2, 2, True, ("lung",), "lung", 20, True).plane(scan, index).maps())
        found = [maps[name][30, 24] for name in ("rib_distance", "rib_behind", "rib_in_front")]
        assert found == pytest.approx([22, 22, 100] if is_seen else [60, 100, 100], abs=0.5)

    @pytest.mark.parametrize("seed", range(5))
    def test_skipped_slices_leave_no_wide_gap(self, seed):
        heights = np.cumsum(np.random.default_rng(seed).choice([0.5, 1, 5], 40))
        seen = spaced_slices(heights, 3)
        assert (seen[0], seen[-1]) == (0, 39)
        assert np.all((np.diff(heights[seen]) <= 3) | (np.diff(seen) == 1))
