"""Text that is not UTF-8 is read as it was written, or refused."""

import io
import random

import pytest

import kdstore
from kdstore.files import read_queries

PLACES = {
    "cp1250": [
        "Łódź Kraków Gdańsk Poznań Wrocław Białystok Toruń Rzeszów Częstochowa Płock Elbląg Radom",
        "Plzeň Přerov Děčín Třebíč Havířov Kroměříž Tábor Písek Příbram Šumperk Brno Vyškov",
        "Győr Pécs Kecskemét Nyíregyháza Gödöllő Veszprém Érd Békéscsaba Szeged Hódmezővásárhely",
    ],
    "cp1252": [
        "Málaga Córdoba León Logroño Cádiz Almería Gijón Ávila Jaén Cáceres Madrid Peñafiel",
        "Köln München Düsseldorf Nürnberg Lübeck Göttingen Gießen Würzburg Fürth Bonn Osnabrück",
        "Orléans Besançon Nîmes Sète Créteil Béziers Angoulême Châteauroux Évry Lyon Asnières",
        "Malmö Göteborg Västerås Örebro Linköping Umeå Gävle Borås Växjö Luleå Lund Jönköping",
    ],
    "cp1254": [
        "İzmir Eskişehir Muğla Şanlıurfa Çanakkale Diyarbakır Kütahya Elazığ Aydın Uşak Bursa Niğde"  # noqa: RUF001
    ],
}


def test_small_tables_in_a_code_page_are_never_garbled_and_mostly_need_no_option():
    rng = random.Random(0)
    read = refused = 0
    with kdstore.create(":memory:", ["lat", "lon"]) as store:
        for encoding in [*PLACES] * 100:
            names = rng.sample(rng.choice(PLACES[encoding]).split(), rng.randint(2, 10))
            rows = [f"{name};{rng.uniform(35, 60):.4f};{rng.uniform(0, 30):.4f}" for name in names]
            content = io.BytesIO("\n".join(["id;lat;lon", *rows]).encode(encoding))
            try:
                with read_queries(content, store) as batches:
                    assert next(iter(batches)).ids.tolist() == names
                read += 1
            except kdstore.InputError as error:
                assert "--encoding" in str(error)
                refused += 1
    assert read >= 2 * refused


def test_a_close_call_is_refused_with_its_readings(load):
    content = "id;x;y;label\n1;1,5;2,5;Málaga señor\n".encode("cp1252")
    message = load.refusal(content)
    assert all(part in message for part in ("line 2", "señor", "seńor", "cp1252", "--encoding"))
    assert load.notes == []
    assert load(content, encoding="cp1252")[0][2] == "Málaga señor"


def test_code_pages_that_agree_at_first_must_agree_to_the_end(load):
    text = "x,label\n1,Orléans\n" + f"1,{'a' * 999}\n" * 1200 + "2,Logroño\n"
    assert "Logroño" in load.refusal(text.encode("cp1252"))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", "Москва Казань Самара Воронеж"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα Βόλος"),
        ("cp932", "東京 大阪 横浜 さいたま"),
        ("gbk", "北京 上海 广州 重庆"),
        ("big5", "台北 高雄 台中 新竹"),
    ],
)
def test_other_scripts(load, encoding, names):
    text = "x,label\n" + "".join(f"1,{name}\n" for name in names.split())
    assert [record[2] for record in load(text.encode(encoding))] == names.split()


@pytest.mark.parametrize("label", ["ARROW1", "\x1b\x01\x02", "<meta charset=cp1251>", "~{<:~}"])
def test_valid_utf8_is_always_read_as_utf8(load, label):
    records = load(f"{label},é,1\n", header=False, id=1, label=2)
    assert records == [(label, [1], "é", None, {})]


def test_utf8_with_a_stray_byte_is_refused(load):
    text = "x,label\n" + "1,Zürich\n" * 50
    assert "line 52" in load.refusal(text.encode() + b"2,Z\xfcrich\n")


def test_a_guessed_code_page_is_named_and_can_be_overridden(load):
    load("x,label\n1,Zürich\n2,Gießen\n3,Köln\n".encode("cp1252"))
    assert "cp1252" in load.notes[0] and "--encoding" in load.notes[0]
    assert load("x,label\n1,Ж\n".encode("cp1251"), encoding="cp1251")[0][2] == "Ж"
    assert "line 2" in load.refusal("x,label\n1,Ж\n".encode("cp1251"), encoding="utf-8")


def test_the_first_accent_may_come_late(load):
    text = "x,label\n" + f"1,{'a' * 999}\n" * 700 + "2,São Paulo Zürich\n"
    assert load(text.encode("cp1252"))[-1][2] == "São Paulo Zürich"
