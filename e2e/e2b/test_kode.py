def test_the_calls_of_the_kode_sdk(node_test):
    node_test("kode.test.js")
