"""From a GeoTIFF scene to a class map."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from tiny import COLOURS

from domainclip.commands import main

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
LAYOUT = np.array([[1, 4, 6], [5, 2, 3]])  # class numbers, in cells of 40 pixels


@pytest.fixture(scope="module")
def make_map(backbone, data_root, tmp_path_factory):
    model = tmp_path_factory.mktemp("scene") / "model"
    main(["fit", str(data_root / "custom"), "--out", str(model), "MODEL.BACKBONE.NAME", backbone])

    def run(scene, *words, out="map.tif"):
        main(["predict", str(model), str(scene), "--out", str(scene.parent / out), *words])
        return rasterio.open(scene.parent / out)

    return run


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
    make_map(scene).close()
    assert not (tmp_path / "map.tif.ovr").exists()
    with pytest.raises(SystemExit, match=r"scene\.tif is not a file that domainclip recorded"):
        make_map(scene, out="scene.tif")
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    with pytest.raises(SystemExit, match=r"photo\.png is not a file that domainclip recorded"):
        make_map(scene, out="photo.tif")
    assert scene.read_bytes() == before
