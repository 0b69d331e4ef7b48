"""Which files' code has been replaced, by a process's list of mappings."""

from tailsnap.agent.triggers.moved_code import MovedFile, parse_moved_files

HEADERS = b"400000-401000 r--p 00000000 08:01 7 /srv/app\n"
DATA = b"404000-405000 r--p 00004000 08:01 7 /srv/app\n"


def test_code_that_moved_in_part_leaves_the_rest():
    code = b"401000-402000 r-xp 00001000 08:01 7 /srv/app\n402000-404000 r-xp 00000000 00:00 0\n"
    expected = MovedFile("/srv/app", (range(0x1000, 0x2000),))
    assert parse_moved_files(HEADERS + code + DATA) == [expected]


def test_code_may_move_to_a_file_of_huge_pages_together_with_the_headers():
    code = b"400000-404000 r-xp 00000000 00:2f 9 /dev/hugepages/copy (deleted)\n"
    assert parse_moved_files(code + DATA) == [MovedFile("/srv/app", ())]


def test_a_jits_code_beside_a_file_replaces_nothing():
    before, after = (b"%x-%x rwxp 00000000 00:00 0\n" % (n, n + 4096) for n in (0x3FF000, 0x405000))
    code = b"401000-404000 r-xp 00001000 08:01 7 /srv/app\n"
    assert parse_moved_files(before + HEADERS + code + DATA + after) == []
