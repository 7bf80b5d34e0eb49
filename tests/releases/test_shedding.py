import zlib

from tests.support.archives import matrices, write_table


def test_a_released_client_resumes_a_stream_that_todays_server_shed(release, today, tmp_path):
    (matrix,) = matrices(1, 2000, 80).values()
    write_table(tmp_path / "one.ark", {"one": matrix})
    (tmp_path / "long.scp").write_text("".join(f"utt{i} one.ark:4\n" for i in range(200)))
    # With one stream, the second reader can finish only if the first is shed.
    with today.serve(tmp_path, "--max-streams", 1, "--max-stall-seconds", 0.5) as url:
        read = release.run("paused", f"{url}/long.scp")
    assert read == [[[f"utt{i}", zlib.crc32(matrix.tobytes())] for i in range(200)]] * 2
