#include <catch2/catch.hpp>
#include <protocol/config.hpp>
#include <support/must.hpp>
#include <support/process.hpp>

using namespace test;

namespace {

pfs::Result<pfs::Config> parse_toml(std::string_view text, const std::string& host = "node1") {
  return pfs::protocol::parse_config(text, "/etc/pfs/pfs.toml", host);
}

}  // namespace

TEST_CASE("pfs.toml reads the same however it was saved") {
  const std::string text = GENERATE(
      "secret_file = 'key'\n[network]\nmethods = ['ib', 'tcp']\ndevices = 'a,b'\n[storage]\nstrip_size = '64KiB'\n"
      "sync = false\n[[server]]\nname = 'n'\naddress = 'ib://n:1,tcp://n:2'\ndata = 'd'\n",
      "\xef\xbb\xbfsecret_file = \"key\"\r\n[network]\r\n\tmethods\t=\t'IB , tcp'\r\ndevices = ['a', "
      "'b']\r\n[storage]\r\n"
      "strip_size = 65536\r\nsync = 'False'\r\n[server]\r\nname = ' n '\r\naddress = ['IB://n:1', 'tcp://n:2']\r\ndata "
      "= ['d']",
      "secret_file = '/etc/pfs/key'\nnetwork = {methods = 'ib tcp', devices = 'a,b'}\nstorage.strip_size = '64 k'\n"
      "storage.sync = false\nserver = [{name = 'n', address = 'ib://n:1 , tcp-ib://n:2', data = '/etc/pfs/d'}]");
  const pfs::Config config = must(parse_toml(text));
  CHECK(config.network.secret_file == "/etc/pfs/key");
  CHECK(config.network.methods == std::vector<std::string>{"ib", "tcp"});
  CHECK(config.network.devices == "a,b");
  CHECK(config.strip_bytes == 65536);
  CHECK_FALSE(config.sync);
  REQUIRE(config.servers.size() == 1);
  CHECK(config.servers[0].name + " " + config.servers[0].address + " " + config.servers[0].data ==
        "n ib://n:1,tcp://n:2 /etc/pfs/d");
}

TEST_CASE("the settings of copies and of the store read the same however they were typed") {
  using namespace std::chrono_literals;
  const std::string text = GENERATE(
      "[storage]\ncopies = 3\nrepair_delay = '90s'\nscrub_interval = '2d'\n"
      "[namespace]\nstore = 'postgresql://pfs@a,b:5433/pfs'\n[[server]]\nname = 'n'\naddress = 'tcp://n'\nhost = "
      "'rack1'",
      "storage = {copies = ' 3', repair_delay = '1.5 m', scrub_interval = '48h'}\r\n"
      "namespace.store = ' postgresql://pfs@a,b:5433/pfs '\r\nserver = {name = 'n', address = 'tcp://n', host = 'rack1 "
      "'}");
  const pfs::Config config = must(parse_toml(text));
  CHECK(config.copies == 3);
  CHECK(config.repair_delay == 90s);
  CHECK(config.scrub_interval == 48h);
  CHECK(config.store == "postgresql://pfs@a,b:5433/pfs");
  CHECK(config.servers.at(0).host == "rack1");
  CHECK_FALSE(must(parse_toml("storage.direct_io = false")).direct_io);
  for (const auto& [typed, count] : {std::pair("8", 8U), {"' 64'", 64U}, {"'Auto'", 0U}}) {
    const std::string server = fmt::format("server = {{name = 'n', address = 'tcp://n', threads = {}}}", typed);
    CHECK(must(parse_toml(server)).servers.at(0).threads == count);
  }
  CHECK(must(parse_toml("storage.scrub_interval = 0")).scrub_interval == 0s);
  CHECK(must(parse_toml("namespace.store = 'LMDB'")).store.empty());
}

TEST_CASE("a password in the store's URI is refused, and not repeated") {
  const std::string uri = GENERATE("postgresql://pfs:hunter2@a/pfs", "postgres://a/pfs?password=hunter2",
                                   "host=a password=hunter2", "mysql://pfs:hunter2@a/pfs");
  CHECK_THAT(error_of(parse_toml("namespace.store = '" + uri + "'")).message,
             Catch::Contains(":1: ") && !Catch::Contains("hunter2"));
}

TEST_CASE("interfaces is a list, and a mistake in it gives its line") {
  CHECK(must(parse_toml("[network]\ninterfaces = ['^docker', 'eno1']")).network.interfaces == "^docker,eno1");
  CHECK_THAT(test::error_of(parse_toml("[network]\ninterfaces = 'eth0/24'")).message,
             Catch::Contains(":2: interfaces: \"eth0/24\""));
}

TEST_CASE("the fabric's options are numbers or strings, for all hosts or for some") {
  const std::string text =
      "[network]\ntraffic_class = 0x6a\nservice_level = '3'\nlinks_per_rail = 4\n"
      "[network.hosts.'gpu*']\ntraffic_class = '0x60'\nservice_level = 5\nlinks_per_rail = 'auto'\n";
  const auto read_on = [&](const std::string& host) {
    const bmi::Options options = must(parse_toml(text, host)).network;
    return std::vector<unsigned>{options.traffic_class.value(), options.service_level.value(), options.links_per_rail};
  };
  CHECK(read_on("node1") == std::vector<unsigned>{106, 3, 4});
  CHECK(read_on("gpu1") == std::vector<unsigned>{96, 5, 0});
}

TEST_CASE("pfs uses its own secret, which BMI_AUTH=none cannot set aside once it is named") {
  const std::string own = pfs::protocol::user_config_folder() + "/secret";
  using Row = std::array<std::string, 4>;
  const auto [text, auth, named, expected] = GENERATE_COPY(values<Row>({
      {"", "", "", own},
      {"", "none", "", ""},
      {"secret_file = '/key'", "none", "", "/key"},
      {"auth = 'none'", "", "", ""},
      {"auth = 'none'", "", "/other", "/other"},
      {"auth = 'none'", "secret", "", own},
      {"auth = 'none'\nsecret_file = '/key'", "", "", ""},
      {"auth = 'none'\nsecret_file = '/key'", "secret", "", "/key"},
  }));
  const test::Folder folder;
  test::write_file(folder / "pfs.toml", text);
  setenv("BMI_AUTH", auth.c_str(), 1);
  setenv("BMI_SECRET_FILE", named.c_str(), 1);
  const auto config = pfs::load_config(folder / "pfs.toml");
  unsetenv("BMI_AUTH");
  unsetenv("BMI_SECRET_FILE");
  CHECK(must(config).network.secret_file == expected);
  if (expected.empty()) CHECK(config->network.auth == bmi::Auth::none);
}

TEST_CASE("a mistake in pfs.toml is given with its line and its cause") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"\nsecretfile = 'x'", ":2: unknown key \"secretfile\".*did you mean \"secret_file\""},
      {"[storage]\ntimeout = '1s'", ":2: .*belongs in \\[network\\]"},
      {"[[servers]]", ":1: .*\"server\""},
      {"[network.hosts.other]\ndevice = 'x'", ":2: .*\"devices\""},
      {"[network.hosts.other]\ntimeout = 'long'", ":2: timeout"},
      {"[network]\nhosts = 'x'", ":2: .*must be a table"},
      {"[network]\ntimeout = 30", ":2: timeout"},
      {"[network]\ntraffic_class = 256", ":2: traffic_class: .*0 to 255"},
      {"[network]\ntimeout = 30s", ":2: .*go in quotes"},
      {"secret_file = “x”", ":1: .*curly"},
      {"secret_file = '~/x'", ":1: .*not expanded"},
      {"secret_file = ['a', 'b']", ":1: .*one value"},
      {"auth = 'off'", ":1: auth is"},
      {"[network]\nauth = 'none'", ":2: .*belongs in the top"},
      {"[network.hosts.other]\nauth = 'none'", ":2: .*belongs in the top"},
      {"[storage]\nstrip_size = '2GiB'", ":2: .*between"},
      {"[storage]\nsync = 'maybe'", ":2: sync is"},
      {"[storage]\ncopies = 0", ":2: copies is a whole number from 1"},
      {"[storage]\ncopies = 2.5", ":2: copies"},
      {"[storage]\ncopies = 257", ":2: copies is a whole number from 1"},
      {"[storage]\nrepair_delay = 600", ":2: repair_delay"},
      {"[storage]\nscrub_interval = '4000d'", ":2: scrub_interval"},
      {"[storage]\nstore = 'lmdb'", ":2: .*belongs in \\[namespace\\]"},
      {"[namespace]\nstore = 'postgresql'", ":2: .*postgresql://"},
      {"[[server]]\nname = 'a'\naddress = 'tcp://a'\nhost = 'rack 1'", ":4: host is"},
      {"[[server]]\nname = 'a'\naddress = 'tcp://a'\nthreads = 65", ":4: threads is a whole number from 1 to 64"},
      {"[network]\nthreads = 4", ":2: .*belongs in \\[\\[server\\]\\]"},
      {"[storage]\ndirect_io = 'maybe'", ":2: direct_io is true or false"},
      {"[[server]]\nname = 'a'", ":1: .*no address"},
      {"[[server]]\nname = 'a/b'\naddress = 'tcp://a'", ":2: .*letters"},
      {"[[server]]\nname = 'a'\naddress = 'a:1'", ":3: address"},
      {"[[server]]\nname = 'a'\naddress = 'tcp://a'\n[[server]]\nname = 'a'\naddress = 'tcp://b'", ":5: two servers"},
      {std::string("\xff\xfe[\0n\0", 6), ":1: .*UTF-16"},
      {std::string(5 << 20, '#'), ": .*larger than 4 MiB"},
  }));
  const pfs::Error error = error_of(parse_toml(text));
  CHECK(error.code == pfs::Errc::invalid_argument);
  CHECK_THAT(error.message, Catch::Matches("/etc/pfs/pfs.toml" + expected + ".*"));
}

TEST_CASE("the last pattern that matches a host wins") {
  const std::string text =
      "[network]\ndevices = 'plain'\n[network.hosts.'gpu*']\ndevices = 'any'\ntimeout = '7s'\n"
      "[network.hosts.'*2']\ndevices = 'second'";
  CHECK(must(parse_toml(text, "cpu1")).network.devices == "plain");
  CHECK(must(parse_toml(text, "GPU1")).network.devices == "any");
  CHECK(must(parse_toml(text, "gpu2")).network.devices == "second");
  CHECK(must(parse_toml(text, "gpu2")).network.timeout.count() == 7000);
}

TEST_CASE("the sample configuration is valid, with its settings commented out or not") {
  std::string text = read_file(SAMPLE_CONFIGURATION);
  CHECK(must(parse_toml(text)).network.devices.empty());
  for (std::size_t at = 0; (at = text.find("\n#", at + 1)) != std::string::npos;) {
    if (text[at + 2] != ' ' && text[at + 2] != '\n') text[at + 1] = ' ';
  }
  CHECK(must(parse_toml(text, "gpu1")).network.devices == "^mlx5_2");
}
