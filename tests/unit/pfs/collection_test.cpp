// Collection where a disk or a record fails, and drafts that are not what their writer made.
#include "caller.hpp"

using namespace test;

TEST_CASE_METHOD(Caller, "an object that cannot be removed holds up no other, and goes once it can") {
  std::string stuck = to_string(upload());
  disk.before_step = [&](std::string_view path) { disk_faults = !stuck.empty() && path.ends_with(stuck) ? 1 : 0; };
  for (int count = 0; count < 3; ++count) upload();
  must(ask(Renew{}));
  server->work();
  CHECK(objects() == 2);
  stuck.clear();
  server->pass(past_lease);
  CHECK(objects() == 1);
  CHECK(rows(Table::garbage) == 0);
}

TEST_CASE("the objects of a file that was removed with a damaged map are orphans, and can be reclaimed") {
  Caller first;
  const ObjectId object = first.upload();
  Image image = first.image();
  image.rows.lower_bound(std::string(1, static_cast<char>(Table::map_pages)))->second.back() ^= 1;
  Caller caller(image);
  CHECK(caller.fate_of(object) == Fate::committed);
  REQUIRE(caller.edit(removal_of("/f")) == Errc::ok);
  caller.server->pass(Caller::past_lease);
  CHECK(must(caller.ask(Classify{"s0", {object}, true})).fates.at(0) == Fate::orphan);
  caller.server->work();
  CHECK(caller.objects() == 0);
  CHECK(caller.rows(Table::segments) == 0);
}

TEST_CASE_METHOD(Caller, "a draft that lacks an edit which its writer has made cannot be named") {
  const FileId draft = must(ask(Draft{at_path("/f"), striping})).file;
  REQUIRE(edit(edit_of(draft, Resize{10})) == Errc::ok);
  Make make{.striping = striping, .draft = draft, .draft_version = 2, .size = 10};
  CHECK(edit(edit_at("/f", make)) == Errc::upload_lost);
  make.draft_version = 1;
  CHECK(edit(edit_at("/f", make)) == Errc::ok);
}
