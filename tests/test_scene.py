"""From a GeoTIFF scene to a class map."""

import os
import re
from functools import partial

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from tiny import COLOURS

import domainclip
from domainclip.commands import main

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
LAYOUT = np.array([[1, 4, 6], [5, 2, 3]])  # class numbers, in cells of 40 pixels


@pytest.fixture(scope="module")
def make_map(backbone, data_root, tmp_path_factory):
    model = tmp_path_factory.mktemp("scene") / "model"
    main(["fit", str(data_root / "custom"), "--out", str(model), "MODEL.BACKBONE.NAME", backbone])
    return partial(predict_map, model)


def predict_map(model, scene, *words, out="map.tif"):
    main(["predict", str(model), str(scene), "--out", str(scene.parent / out), *words])
    return rasterio.open(scene.parent / out)


def truth():
    return LAYOUT.repeat(40, 0).repeat(40, 1)


def write_scene(path, values, **profile):
    bands, height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, bands, dtype=values.dtype, **profile) as file:
        file.write(values)
    return path


def picture():
    colours = np.array(list(COLOURS.values()))[truth() - 1]
    return np.clip(colours + np.random.default_rng(0).normal(0, 25, colours.shape), 1, 254).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("dtype", "scale", "nodata"), [("uint8", 1, 0), ("uint16", 40, 65535), ("float32", 40, np.nan)]
)
def test_the_map_lies_on_the_scene(dtype, scale, nodata, make_map, tmp_path):
    values, expected = (scale * picture()[:, :77, :115]).astype(dtype), truth()[:77, :115]
    for hole in (np.s_[:40, :40], np.s_[50:53, 45:60]):
        values[:, *hole], expected[hole] = nodata, 0
    values[0, 10, 50] = nodata  # one band alone makes no hole
    scene = write_scene(tmp_path / "scene.tif", values, nodata=nodata, **PLACE)
    with make_map(scene, "--set", "INPUT.VALUE_RANGE", "0,10200") as out:
        assert (out.crs, out.transform, out.nodata) == (PLACE["crs"], PLACE["transform"], 0)
        assert (out.read(1) == expected).all()
        assert out.tags()["CLASS_4"] == "red_roof"
        assert len({out.colormap(1)[number] for number in range(7)}) == 7
    assert Image.open(tmp_path / "map.png").width > 1000


def test_bands_control_points_and_overlapping_windows(make_map, tmp_path):
    values = np.concatenate([np.ones((2, 80, 120)), picture()[::-1]]).astype("uint8")
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (0, 120), (80, 0))]
    scene = write_scene(tmp_path / "scene.tif", values, gcps=points, crs="EPSG:4326")
    with pytest.raises(SystemExit, match=r"scene\.tif: it has 5 bands.*--set KEY VALUE"):
        make_map(scene)
    with make_map(scene, "--set", "INPUT.BANDS", "5,4,3", "--stride", "8") as out:
        assert (out.read(1)[20::40, 20::40] == LAYOUT).all()
        assert [point.x for point in out.gcps[0]] == [0, 120, 0]


def test_a_fourth_band_hides_only_blank_pixels(make_map, tmp_path):
    values, expected = np.concatenate([picture(), np.zeros((1, 80, 120))]).astype("uint8"), truth()
    values[:, :5], expected[:5] = 0, 0
    with make_map(write_scene(tmp_path / "scene.tif", values, **PLACE)) as out:
        assert (out.read(1) == expected).all()


def test_a_map_replaces_only_an_earlier_map(make_map, tmp_path):
    scene = write_scene(tmp_path / "scene.tif", picture().astype("uint8"), **PLACE)
    before = scene.read_bytes()
    make_map(scene).close()
    (tmp_path / "map.tif.ovr").write_bytes(b"of the earlier map")
    (tmp_path / "map.tif.aux.xml").write_text("<PAMDataset/>")
    make_map(scene).close()
    assert sorted(path.name for path in tmp_path.glob("map.tif.*")) == ["map.tif.aux.xml", "map.tif.aux.xml.1.old"]
    with pytest.raises(SystemExit, match=r"scene\.tif is not a file that domainclip recorded"):
        make_map(scene, out="scene.tif")
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    with pytest.raises(SystemExit, match=r"photo\.png is not a file that domainclip recorded"):
        make_map(scene, out="photo.tif")
    assert scene.read_bytes() == before


@pytest.fixture(scope="module")
def map_from_chips(backbone, tmp_path_factory):
    """Like `make_map`, with a model of georeferenced 16-bit chips that have 40 pixels of 10 m."""
    folder, random = tmp_path_factory.mktemp("chips"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / "chips" / name).mkdir(parents=True)
        for number in range(4):
            chip = 16 * np.clip(colour + random.normal(0, 25, (40, 40, 3)), 0, 255).transpose(2, 0, 1)
            write_scene(folder / f"chips/{name}/{number}.tif", chip.astype("uint16"), **PLACE)
    main(["fit", str(folder / "chips"), "--out", str(folder / "model"), "MODEL.BACKBONE.NAME", backbone])
    return partial(predict_map, folder / "model")


@pytest.mark.parametrize(
    ("crs", "step", "origin"),
    [
        ("EPSG:32633", 5, (400_000, 5_000_000)),
        ("EPSG:3857", 10, (0, 8_399_738)),  # at 60 degrees north, where it doubles every distance
        ("EPSG:4326", 5 / 110_950, (20, 0)),
        ("EPSG:2263", 5 / 0.3048, (1_000_000, 200_000)),  # in feet
    ],
)
def test_the_window_covers_as_much_ground_as_a_chip(crs, step, origin, map_from_chips, tmp_path, capsys):
    values = (16 * picture()).repeat(2, 1).repeat(2, 2).astype("uint16")
    place = {"crs": crs, "transform": rasterio.Affine(step, 0, origin[0], 0, -step, origin[1])}
    with map_from_chips(write_scene(tmp_path / "scene.tif", values, **place)) as out:
        assert (out.read(1)[::2, ::2] == truth()).all()
    assert re.search(
        r"Windows of 80 pixels \((399|400|401)[.\d]* m\).* 40 pixels and covered 400", capsys.readouterr().out
    )


@pytest.mark.parametrize(("scale", "dtype"), [(1 / 255, "float32"), (257, "uint16")])
def test_a_scene_on_another_scale_is_refused(scale, dtype, map_from_chips, tmp_path):
    scene = write_scene(tmp_path / "scene.tif", (scale * picture().clip(20)).astype(dtype), **PLACE)
    with pytest.raises(SystemExit, match=r"scene\.tif: its values run from .* the model shows .*INPUT\.VALUE_RANGE"):
        map_from_chips(scene)
    with map_from_chips(scene, "--set", "INPUT.VALUE_RANGE", f"0,{255 * scale}") as out:
        assert (out.read(1) == truth()).all()


def test_a_coordinate_system_that_needs_a_sidecar_is_kept(make_map, tmp_path):
    rotated = "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +o_lon_p=0 +lon_0=10 +datum=WGS84"
    place = {"crs": rotated, "transform": rasterio.Affine(0.01, 0, 0, 0, -0.01, 0)}
    scene = write_scene(tmp_path / "scene.tif", picture().astype("uint8"), **place)
    assert (tmp_path / "scene.tif.aux.xml").exists()
    for _ in range(2):
        with make_map(scene) as out, rasterio.open(scene) as original:
            assert original.crs
            assert out.crs == original.crs
    assert not list(tmp_path.glob(".*partial*"))


def test_control_points_without_a_coordinate_system_are_kept(make_map, tmp_path):
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (0, 120), (80, 0))]
    with make_map(write_scene(tmp_path / "scene.tif", picture().astype("uint8"), gcps=points, crs=CRS())) as out:
        assert ([point.x for point in out.gcps[0]], (out.read(1) == truth()).all()) == ([0, 120, 0], True)


def test_too_many_cells_are_refused_at_once(make_map, tmp_path):
    band = '<VRTRasterBand dataType="Byte" band="1"/>'
    (scene := tmp_path / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="500000" rasterYSize="500000">{band}</VRTDataset>'
    )
    with pytest.raises(SystemExit, match="250,000,000,000 cells, and the limit is 100,000,000"):
        make_map(scene, "--stride", "1")


def test_chips_whose_names_are_not_unicode_can_be_fitted(backbone, tmp_path):
    for label in ("sand", "snow"):
        (tmp_path / label).mkdir()
        Image.new("RGB", (8, 8), COLOURS[label]).save(tmp_path / label / os.fsdecode(b"for\xeat.tif"))
    assert domainclip.fit(tmp_path, settings={"MODEL.BACKBONE.NAME": backbone}).labels == ("sand", "snow")
