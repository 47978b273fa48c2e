"""From a scene and labels drawn in a GIS to a map, its confidence, its areas and the places to label next."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pyogrio
import pytest
import rasterio
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp
from tiny import COLOURS, results, values

import domainclip
from domainclip.commands import main
from domainclip.data.labels.windows import MOST_WINDOWS, _centres
from domainclip.inference.maps.colours import class_colours
from domainclip.inference.model import Model

UTM, GRID, SIDE = "EPSG:32633", rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000), 32
# Crop and fallow differ only in the fourth band.
SPECTRA = {"water": (20, 40, 220, 10), "crop": (60, 160, 40, 220), "fallow": (60, 160, 40, 90)}
NAMES = list(SPECTRA)
LAYOUT = np.arange(3).repeat(3)[None].repeat(8, axis=0)  # 8 x 9 cells, in three stripes
POINTS = [(row, 3 * label + row % 3) for label in range(3) for row in (0, 2, 4, 5)]


def mosaic(seed=0):
    spectra = np.array(list(SPECTRA.values()))[LAYOUT].repeat(SIDE, 0).repeat(SIDE, 1)
    noisy = 16 * (spectra + np.random.default_rng(seed).normal(0, 15, spectra.shape))
    return noisy.clip(1).astype("uint16").transpose(2, 0, 1)


def write_scene(path, bands, crs=UTM, transform=GRID, **profile):
    with rasterio.open(
        path, "w", "GTiff", *bands.shape[:0:-1], len(bands), crs, transform, bands.dtype, **profile
    ) as file:
        file.write(bands)
        file.descriptions = ("red", "green", "blue", "nir")[: len(bands)]
    return path


def point(row, column):
    return shapely.Point(GRID @ (SIDE * (column + 0.5), SIDE * (row + 0.5)))


def box(top, left, bottom, right):
    return shapely.box(*GRID @ (SIDE * left, SIDE * bottom), *GRID @ (SIDE * right, SIDE * top))


def write_features(path, shapes, labels, crs="EPSG:4326", column="cover", **options):
    moved = shapely.transform(shapes, lambda xy: np.transpose(warp.transform(UTM, crs or UTM, *xy.T)))
    kind = "Unknown" if path.suffix != ".shp" else shapes[0].geom_type
    labels = np.array(labels, object if isinstance(labels[0], str) else float)
    pyogrio.raw.write(str(path), shapely.to_wkb(moved), [labels], [column], geometry_type=kind, crs=crs, **options)
    return path


def write_points(path, places=POINTS, **options):
    return write_features(path, [point(*own) for own in places], [NAMES[LAYOUT[own]] for own in places], **options)


def read_features(path):
    about, _, shapes, columns = pyogrio.raw.read(path)
    return shapely.from_wkb(shapes), dict(zip(about["fields"], columns, strict=True))


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def labels_of(path):
    with rasterio.open(path) as file:
        names = np.array(["", *(file.tags()[f"CLASS_{number}"] for number in (1, 2, 3))])
        return names[file.read(1, out_shape=LAYOUT.shape)]


@pytest.fixture(scope="module")
def place(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gis")
    write_scene(folder / "scene.tif", mosaic())
    flags = ["--images", folder / "scene.tif", "--label-column", "cover", "--window", SIDE, "--out", folder / "model"]
    main(["fit", *map(str, [write_points(folder / "labels.gpkg"), *flags]), "MODEL.BACKBONE.NAME", backbone])
    main(["predict", str(folder / "model"), str(folder / "scene.tif"), "--out", str(folder / "map.tif")])
    return folder


@pytest.fixture(scope="module")
def model(place):
    return domainclip.load(place / "model")


@pytest.fixture
def fit(place, backbone):
    defaults = {"scenes": place / "scene.tif", "window": SIDE, "backbone": backbone}
    return lambda data, **named: domainclip.fit(data, **defaults | named)


def test_two_commands_give_the_map_and_a_fourth_band_tells_classes_apart(place, fit, tmp_path):
    assert (labels_of(place / "map.tif") == np.array(NAMES)[LAYOUT]).all()
    assert (results(place / "model")["accuracy"], results(place / "model")["total"]) == (100, 12)
    assert [path.name for path in (place / "model").rglob("*.tif")] == []
    fit(place / "labels.gpkg", settings={"TRAINER.BLEND.BAND_WEIGHT": 0}).map(place / "scene.tif", tmp_path / "rgb.tif")
    assert (labels_of(tmp_path / "rgb.tif") == np.array(NAMES)[LAYOUT]).mean() < 0.85


def test_points_give_the_model_that_chips_do(place, backbone, tmp_path):
    for row, column in POINTS:
        (folder := tmp_path / "chips" / NAMES[LAYOUT[row, column]]).mkdir(exist_ok=True, parents=True)
        write_scene(folder / f"{row}.tif", mosaic()[:, SIDE * row :, SIDE * column :][:, :SIDE, :SIDE])
    domainclip.fit(
        tmp_path / "chips", backbone=backbone, out=tmp_path / "model", settings={"TRAINER.BLEND.DOMAIN": "overhead"}
    )
    torch.testing.assert_close(
        values(tmp_path / "model")["weight"], values(place / "model")["weight"], atol=2e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "crs", "column", "window"),
    [
        ("a.geojson", "EPSG:4326", "Land Cover", "320m"),
        ("a.shp", "EPSG:3857", "Klasse", "0.32 km"),
        ("a.GPKG", UTM, "label", "32px"),
    ],
)
def test_any_format_and_coordinate_system_gives_the_same_windows(name, crs, column, window, place, fit, tmp_path):
    model = fit(write_points(tmp_path / name, crs=crs, column=column), window=window)
    assert model.results["split_fingerprint"] == results(place / "model")["split_fingerprint"]


def test_a_folder_of_tiles_and_a_virtual_raster_give_the_same_windows(place, backbone, tmp_path):
    (tmp_path / "tiles").mkdir()
    tiles = [
        write_scene(
            tmp_path / f"tiles/{n}.tif", mosaic()[:, 128 * n :][:, :128], transform=GRID @ GRID.translation(0, 128 * n)
        )
        for n in (0, 1)
    ]
    shutil.copy(place / "map.tif", tmp_path / "tiles")
    rasterio.shutil.copy(place / "scene.tif", tmp_path / "scene.vrt", driver="VRT")
    for number, scenes in enumerate([[tmp_path / "tiles"], tiles, [tmp_path / "scene.vrt"]]):
        words = ["--window", "32", "--out", tmp_path / str(number), "--images", *scenes, place / "labels.gpkg"]
        main(["fit", *map(str, words), "MODEL.BACKBONE.NAME", backbone])
        assert results(tmp_path / str(number))["split_fingerprint"] == results(place / "model")["split_fingerprint"]


def test_the_windows_of_a_polygon_and_overlapping_ones_are_one_group(fit, tmp_path):
    shapes = [box(0, 0, 4, 3), box(5, 0, 6, 2), box(0, 3, 1, 4), point(3, 4), point(3.5, 4.2), point(4.5, 4.2)]
    model = fit(write_features(tmp_path / "a.gpkg", shapes, ["water"] * 2 + ["crop"] * 4))
    assert (model.results["total"], model.results["groups"]) == (MOST_WINDOWS + 2 + 4, 5)


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 900)), min_size=3, max_size=7), st.integers(8, 300))
def test_a_polygons_windows_lie_inside_it_and_apart(corners, side):
    polygon = shapely.MultiPoint(corners).convex_hull.buffer(1)
    centres, fits = _centres(polygon, side)
    windows = shapely.box(*(centres - side / 2).T, *(centres + side / 2).T)
    assert 1 <= len(centres) <= (MOST_WINDOWS if fits else 1)
    assert shapely.contains_xy(polygon, *centres.T).all()
    assert not fits or (shapely.area(windows & polygon) >= 0.8 * side**2).all()
    assert shapely.union_all(windows).area == pytest.approx(len(windows) * side**2)


def test_features_without_a_window_are_named(fit, tmp_path, caplog):
    bands = mosaic()
    bands[:, -SIDE:, :SIDE] = 0
    line, bow_tie = (
        point(1, 1).buffer(9).boundary,
        shapely.Polygon(np.array(box(6, 3, 8, 6).exterior.coords)[[0, 2, 1, 3]]),
    )
    shapes = [
        point(0, 0),
        point(0, 4),
        point(7, 0),
        point(-3, 0),
        line,
        None,
        point(3, 3),
        bow_tie,
        point(2, 0).buffer(30),
    ]
    labels = [1, 2, 1, 1, 1, 1, np.nan, 2, 1]
    model = fit(
        write_features(tmp_path / "a.gpkg", shapes, labels), scenes=write_scene(tmp_path / "a.tif", bands, nodata=0)
    )
    assert model.labels == ("1", "2")
    for message in (
        "no-data: a.gpkg#3 (1)",
        "every scene: a.gpkg#4",
        "polygon: a.gpkg#5 (1), a.gpkg#6",
        "label: a.gpkg#7",
        "a.gpkg#9",
    ):
        assert message in caplog.text


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_placed_is_an_error(place, fit, tmp_path):
    labels = place / "labels.gpkg"
    bands = [write_scene(tmp_path / f"B{number}.tif", mosaic()[number, None]) for number in (0, 1)]
    (tmp_path / "cut.gpkg").write_bytes(labels.read_bytes()[:5000])
    metres = {"type": "Feature", "properties": {"label": "a"}, "geometry": point(0, 0).__geo_interface__}
    (tmp_path / "metres.geojson").write_text(json.dumps(metres))
    for data, named, message in (
        (write_points(tmp_path / "a.shp", crs=None), {}, r"a\.shp has no coordinate system"),
        (write_points(tmp_path / "a.gpkg", crs=None), {}, r"a\.gpkg has no coordinate system"),
        (tmp_path / "metres.geojson", {}, "outside every scene.*coordinate systems right"),
        (tmp_path / "cut.gpkg", {}, r"Cannot read .*cut\.gpkg"),
        (labels, {"scenes": write_scene(tmp_path / "a.tif", mosaic(), None)}, r"a\.tif has no coordinate system"),
        (labels, {"scenes": None}, "needs the scenes"),
        (labels, {"scenes": bands}, "stack them"),
        (labels, {"scenes": [place / "scene.tif", bands[0]]}, r"different kinds: .*B0\.tif has 1 band"),
        (labels, {"unlabelled": place / "scene.tif"}, "taken for one image"),
        (labels, {"window": "wide"}, "must be pixels"),
        (labels, {"window": "20m"}, "would be 2 pixels"),
        (labels, {"settings": {"DATASET.LABEL_COLUMN": "kind"}}, "no column 'kind'.*one of: cover"),
        (tmp_path, {}, "go with points or polygons"),
    ):
        with pytest.raises(domainclip.DomainClipError, match=message):
            fit(data, **named)


def test_a_point_in_a_training_polygon_is_not_new(fit, place, tmp_path):
    stripes = [shapely.MultiPolygon([box(0, left, 3, left + 3), box(3.5, left, 6, left + 3)]) for left in (0, 3, 6)]
    model = fit(write_features(tmp_path / "a.gpkg", [*stripes, point(1.2, 1.2)], [*NAMES, "water"]), window=8)
    assert (model.results["total"], model.results["groups"]) == (6 * MOST_WINDOWS + 1, 6)
    checks = write_points(tmp_path / "b.shp", [(row, column) for row in (1, 4, 7) for column in range(9)], crs=UTM)
    assert model.evaluate(checks, scenes=place / "scene.tif").results["total"] == 9


@pytest.mark.parametrize(
    ("crs", "grid"),
    [("EPSG:4326", (1e-4, 0, 179.986, 0, -1e-4, -17)), ("EPSG:32760", (10, 0, 818_000, 0, -10, 8_118_000))],
)
def test_a_scene_may_cross_the_antimeridian(crs, grid, fit, tmp_path):
    scene = write_scene(tmp_path / "a.tif", mosaic(), crs, grid := rasterio.Affine(*grid))
    places = [grid @ (column, row) for row in (20, 200) for column in range(20, 280, 20)]
    longitudes, latitudes = warp.transform(crs, "EPSG:4326", *zip(*places, strict=True))
    points = shapely.points((np.array(longitudes) + 180) % 360 - 180, latitudes)
    labels = [np.array(["a", "b"] * 13, object)]
    pyogrio.raw.write(
        str(file := tmp_path / "a.gpkg"),
        shapely.to_wkb(points),
        labels,
        ["label"],
        geometry_type="Point",
        crs="EPSG:4326",
    )
    assert np.ptp(shapely.get_x(points)) > 359
    assert [fit(file, scenes=scene).results[key] for key in ("total", "groups")] == [26, 2]


def test_bands_of_several_types_and_a_polygon_along_the_edge(fit, place, tmp_path):
    sources = (
        f'<VRTRasterBand dataType="{kind}" band="{band}"><SimpleSource><SourceFilename>{place / "scene.tif"}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band, kind in enumerate(["UInt16"] * 3 + ["Float32"], start=1)
    )
    grid = f"<SRS>{UTM}</SRS><GeoTransform>{str(GRID.to_gdal())[1:-1]}</GeoTransform>"
    (scene := tmp_path / "a.vrt").write_text(
        f'<VRTDataset rasterXSize="288" rasterYSize="256">{grid}{"".join(sources)}</VRTDataset>'
    )
    hook = shapely.union_all([box(6, -2, 7, 1), box(6, -2, 8, -1), box(7.5, -2, 8, 0)])
    labels = [place / "labels.gpkg", write_features(tmp_path / "a.gpkg", [hook], ["water"], crs=UTM)]
    model = fit(labels, scenes=scene, settings={"INPUT.BANDS": (1, 2, 3)})
    assert (model.results["total"], model.reader.other_bands) == (13, (4,))


@pytest.mark.parametrize("gap", ["an untagged border", "the fourth band"])
def test_a_gap_is_no_class(gap, model, tmp_path):
    bands, is_tagged = mosaic(), gap == "the fourth band"
    bands[3 * is_tagged :, :, 6 * SIDE :] = 0
    model.map(write_scene(tmp_path / "a.tif", bands, nodata=0 if is_tagged else None), tmp_path / "map.tif")
    assert [row["share"][:4] for row in rows(tmp_path / "map_areas.csv")] == ["0.50", "0.00", "0.50"]
    with rasterio.open(tmp_path / "map_confidence.tif") as file:
        assert (file.read_masks(1)[0] > 0).tolist() == [True] * 6 * SIDE + [False] * 3 * SIDE
    with pytest.raises(domainclip.DomainClipError, match="has no data"):
        model.map(write_scene(tmp_path / "b.tif", 0 * bands), tmp_path / "empty.csv")


def test_several_scenes_go_into_one_table(place, model, tmp_path):
    scenes = [write_scene(tmp_path / f"{count}.tif", mosaic()[:, : count * SIDE]) for count in (1, 2)]
    main(["predict", str(place / "model"), *map(str, scenes), "--out", str(tmp_path / "cells.csv"), "--stride", "320m"])
    assert [Path(row["path"]).stem for row in rows(tmp_path / "cells.csv")] == ["1"] * 9 + ["2"] * 18


def test_evaluate_leaves_out_windows_that_overlap_training_ones(place, tmp_path):
    shapes = [point(7, 0), point(7, 4), point(7, 8), point(0.4, 0.3)]
    labels = write_features(tmp_path / "new.geojson", shapes, [*NAMES, "water"])
    finer = write_scene(tmp_path / "a.tif", mosaic(1).repeat(2, 1).repeat(2, 2), transform=GRID @ GRID.scale(0.5))
    main(["evaluate", str(place / "model"), str(labels), "--images", str(finer), "--out", str(out := tmp_path / "out")])
    assert (results(out)["total"], results(out)["accuracy"], results(out)["left_out"]["same_group"]) == (3, 100, 1)


def test_the_confidence_the_table_and_the_polygons_agree_with_the_map(place, model, tmp_path):
    for name in ("cells.csv", "cells.gpkg"):
        main(["predict", str(place / "model"), str(place / "scene.tif"), "--out", str(tmp_path / name)])
    table, (shapes, columns) = rows(tmp_path / "cells.csv"), read_features(tmp_path / "cells.gpkg")
    assert [row["label"] for row in table] == columns["label"].tolist() == labels_of(place / "map.tif").ravel().tolist()
    with rasterio.open(place / "map_confidence.tif") as file:
        percents = [value for (value,) in file.sample((float(row["x"]), float(row["y"])) for row in table)]
    assert percents == pytest.approx(100 * columns["probability"], abs=0.51)
    assert shapes[10].equals(box(1, 1, 2, 2))
    assert (float(table[0]["longitude"]), float(table[0]["latitude"])) == pytest.approx((15.002, 45.152), abs=1e-3)
    chip = write_scene(tmp_path / "chip.tif", mosaic()[:, :40, :40])
    main(["predict", str(place / "model"), str(chip), "--out", str(tmp_path / "chip.csv")])
    assert [(row["label"], "x" in row) for row in rows(tmp_path / "chip.csv")] == [("water", False)]


def test_the_areas_are_those_on_the_ellipsoid(place, model, tmp_path):
    total = sum(float(row["area_m2"]) for row in rows(place / "map_areas.csv"))
    assert total == pytest.approx(LAYOUT.size * (SIDE * 10 / 0.9996) ** 2, rel=1e-6)

    def zone(latitude):  # from the equator, on WGS 84, for all longitudes
        e, sine = 0.0818191908426, math.sin(math.radians(latitude))
        return math.pi * 6356752.3142**2 * (sine / (1 - (e * sine) ** 2) + math.atanh(e * sine) / e)

    bands = mosaic().transpose(0, 2, 1).copy()  # the stripes run from west to east
    bands[:, :, :64] = 0
    scene = write_scene(tmp_path / "a.tif", bands, "EPSG:4326", rasterio.Affine(0.1, 0, 0, 0, -0.1, 70), nodata=0)
    model.map(scene, tmp_path / "map.tif", window=SIDE)
    expected = [(zone(70 - 9.6 * stripe) - zone(60.4 - 9.6 * stripe)) * 19.2 / 360 for stripe in range(3)]
    table = {row["label"]: row for row in rows(tmp_path / "map_areas.csv")}
    assert [float(table[name]["area_m2"]) for name in NAMES] == pytest.approx(expected, rel=1e-5)
    assert float(table["water"]["share"]) == pytest.approx(expected[0] / sum(expected), abs=1e-5)


def test_the_suggested_places_are_new_uncertain_and_can_be_labelled(place, model, backbone, tmp_path):
    scene, cells = place / "scene.tif", model.map(place / "scene.tif", tmp_path / "cells.csv")[0]
    suggested = model.map(scene, tmp_path / "map.tif")[-1]
    shapes, columns = read_features(suggested)
    places = [tuple(int(own // SIDE) for own in (~GRID @ (shape.x, shape.y))[::-1]) for shape in shapes]
    assert (len(set(places) - set(POINTS)), set(columns["cover"])) == (LAYOUT.size // 4, {None})
    assert columns["probability"].mean() < np.mean([float(row["probability"]) for row in rows(cells)])

    columns["cover"][:5] = [NAMES[LAYOUT[own]] for own in places[:5]]
    suggested.unlink()
    pyogrio.raw.write(
        str(suggested), shapely.to_wkb(shapes), list(columns.values()), list(columns), geometry_type="Point", crs=UTM
    )
    words = [place / "labels.gpkg", suggested, "--images", scene, "--window", SIDE, "--out", tmp_path / "second"]
    main(["fit", *map(str, words), "MODEL.BACKBONE.NAME", backbone])
    assert results(tmp_path / "second")["total"] == len(POINTS) + 5
    assert domainclip.load(tmp_path / "second").map(scene, tmp_path / "map.tif")[-1].name == "map_uncertain_2.gpkg"
    assert read_features(suggested)[1]["cover"][0]


def test_the_map_is_cloud_optimised_with_names_and_colours(place, tmp_path):
    large = write_scene(tmp_path / "a.tif", mosaic().repeat(4, 1).repeat(4, 2), transform=GRID @ GRID.scale(0.25))
    main(
        [
            "predict",
            str(place / "model"),
            str(large),
            "--out",
            str(tmp_path / "map.tif"),
            "--colours",
            "Crop=red,fallow=#010203",
        ]
    )
    for name in ("map_confidence.tif", "map.tif"):
        with rasterio.open(tmp_path / name) as file:
            assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2, 4])
    with rasterio.open(tmp_path / "map.tif") as file:
        crop, fallow, water = (file.colormap(1)[number] for number in (1, 2, 3))
    assert (crop, fallow, np.argmax(water[:3])) == ((255, 0, 0, 255), (1, 2, 3, 255), 2)
    assert (labels_of(tmp_path / "map.tif") == np.array(NAMES)[LAYOUT]).all()
    rasterio.shutil.copy(tmp_path / "map.tif", tmp_path / "as_gdal_reads_it.vrt", driver="VRT")
    assert "<Category>water</Category>" in (tmp_path / "as_gdal_reads_it.vrt").read_text()


def test_colours_follow_the_names_and_all_differ():
    names = ["sea lake", "river", "mixed forests", "non forest", *(f"class {number}" for number in range(50))]
    colours = class_colours(names, names, {})[1:, :3]
    assert (colours[:3].argmax(axis=1).tolist(), len(np.unique(colours, axis=0))) == ([2, 2, 1], len(names))
    assert colours[3].argmax() != 1
    for colours, message in (({"sea": "red"}, "classes are"), ({"river": "reddish"}, "must be like")):
        with pytest.raises(domainclip.DomainClipError, match=message):
            class_colours(names, names, colours)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_killed_map_goes_on_unless_the_scene_has_changed(is_changed, place, model, tmp_path, monkeypatch):
    scene, score, seen = Path(shutil.copy(place / "scene.tif", tmp_path)), Model._score, []

    def killed_in_the_third_batch(own, batch, *more):
        seen.append(len(batch.images))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return score(own, batch, *more)

    monkeypatch.setattr(Model, "_score", killed_in_the_third_batch)
    with pytest.raises(KeyboardInterrupt):
        model.map(scene, tmp_path / "map.tif")
    (records,) = tmp_path.glob(".domainclip/*.cells/*")
    records.write_bytes(records.read_bytes() + b"cut")
    Path(f"{scene}.aux.xml").write_text("<PAMDataset/>")  # as a GIS leaves
    if is_changed:
        write_scene(scene, mosaic())
    main(["predict", str(place / "model"), str(scene), "--out", str(tmp_path / "map.tif")])
    assert sum(seen[3:]) == LAYOUT.size - (0 if is_changed else 64)
    assert all(
        (tmp_path / name).read_bytes() == (place / name).read_bytes() for name in ("map.tif", "map_confidence.tif")
    )
    assert not list(tmp_path.glob(".domainclip/*/*"))


def test_other_bands_must_be_where_the_model_expects_them(place, model):
    chip = mosaic()[:, :SIDE, 4 * SIDE : 5 * SIDE].transpose(1, 2, 0)
    settings = {"INPUT.BANDS": (2, 3, 4)}
    (moved,) = domainclip.load(place / "model", settings=settings).predict(np.roll(chip, 1, axis=2))
    assert "INPUT.OTHER_BANDS" in moved.error
    assert "ordinary picture" in model.predict(chip[..., :3])[0].error
    told = domainclip.load(place / "model", settings=settings | {"INPUT.OTHER_BANDS": 1})
    assert told.predict(np.roll(chip, 1, axis=2))[0].label == "crop"


def test_opacity_is_no_further_band(backbone):
    images = np.clip(
        np.array([*COLOURS.values()])[:, None, None] + np.random.default_rng(0).normal(0, 9, (6, 9, 9, 3)), 0, 255
    )
    with_alpha = np.pad(images, [(0, 0)] * 3 + [(0, 1)], constant_values=255).astype(np.uint8)
    model = domainclip.fit(with_alpha, list(COLOURS), backbone=backbone)
    assert [prediction.label for prediction in model.predict(with_alpha[..., :3])] == list(COLOURS)


def test_an_exported_model_takes_the_statistics_of_the_bands(place, tmp_path):
    model = domainclip.load(place / "model", settings={"TRAINER.BLEND.PREC": "fp32"})
    model.export(tmp_path / "model.onnx")
    about = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert (about["bands"], about["other_bands"]) == ("[1, 2, 3]", "[4]")
    chip, (black, white) = mosaic()[:, :SIDE, 7 * SIDE : 8 * SIDE].transpose(1, 2, 0), model.reader.value_range
    scaled = (chip - black) / (white - black)
    statistics = np.concatenate([scaled.mean(axis=(0, 1)), scaled.std(axis=(0, 1))], dtype=np.float32)
    inputs = {
        "pixels": np.rint(255 * scaled[None, ..., :3].clip(0, 1)).astype(np.uint8),
        "band_statistics": statistics[None],
    }
    probabilities = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0][0]
    expected = dict(model.predict(write_scene(tmp_path / "chip.tif", chip.transpose(2, 0, 1)))[0].ranking)
    assert probabilities == pytest.approx([expected[label] for label in model.labels], abs=1e-3)
