#include "common.hpp"

namespace latchkey::test {
namespace {

class ProcListTest : public testing::Test {
 protected:
  using Indices = std::vector<ProcList::Index>;

  [[nodiscard]] Indices members() const {
    Indices indices;
    for (auto index = list.front(); index; index = list.next(links, *index)) indices.push_back(*index);
    return indices;
  }

  std::array<ProcLink, 8> links{};
  ProcList list;
};

TEST_F(ProcListTest, StartsEmpty) {
  EXPECT_TRUE(list.empty());
  EXPECT_FALSE(list.front() || list.back() || list.pop_front(links) || list.pop_back(links));
  EXPECT_FALSE(list.contains(links, 0));
}

TEST_F(ProcListTest, PushesAndPopsAtBothEnds) {
  list.push_back(links, 0);
  list.push_back(links, 7);
  list.push_front(links, 3);
  EXPECT_EQ(members(), (Indices{3, 0, 7}));
  EXPECT_EQ(list.back(), 7U);
  EXPECT_EQ(list.pop_back(links), 7U);
  EXPECT_EQ(list.pop_front(links), 3U);
  EXPECT_EQ(members(), Indices{0});
}

TEST_F(ProcListTest, RemovesFromTheMiddle) {
  for (const auto index : {1U, 2U, 3U}) list.push_back(links, index);
  list.remove(links, 2);
  EXPECT_EQ(members(), (Indices{1, 3}));
  EXPECT_FALSE(links[2].linked());
  EXPECT_TRUE(links[3].linked());
}

TEST_F(ProcListTest, TellsItsMembersFromThoseOfAListBegunByTheSameIndex) {
  list.push_back(links, 0);
  list.push_back(links, 1);
  list.remove(links, 0);
  ProcList other;
  other.push_back(links, 0);
  EXPECT_FALSE(list.contains(links, 0));
  EXPECT_FALSE(other.contains(links, 1));
}

TEST_F(ProcListTest, RefusesMisuseAndStaysWhole) {
  ProcList other;
  list.push_back(links, 1);
  other.push_back(links, 2);
  EXPECT_TRUE(is_misuse("outside the array", [&] { list.push_back(links, 8); }));
  EXPECT_TRUE(is_misuse("outside the array", [&] { list.push_front(links, UINT32_MAX); }));
  EXPECT_TRUE(is_misuse("on a list already", [&] { list.push_back(links, 2); }));
  EXPECT_TRUE(is_misuse("not on this list", [&] { list.remove(links, 2); }));
  EXPECT_TRUE(is_misuse("not on this list", [&] { std::ignore = list.next(links, 3); }));
  EXPECT_EQ(members(), Indices{1});
}

TEST_F(ProcListTest, IsRebuiltAfterClearAndReset) {
  list.push_back(links, 1);
  list.push_back(links, 2);
  list.clear();
  EXPECT_TRUE(list.empty());
  links[1].reset();
  list.push_back(links, 1);
  EXPECT_EQ(members(), Indices{1});
  EXPECT_FALSE(list.contains(links, 2));
}

TEST(ProcList, IsValidWhenZeroedAndWorksAtAnotherAddress) {
  struct Process : ProcLink {
    int pid;
  };
  struct Memory {
    std::array<Process, 4> processes;
    ProcList list;
  };
  auto first = map_zeroed<Memory>();
  first->list.push_back(std::span(first->processes), 2);
  first->list.push_back(first->processes, 1);
  Memory second = *first;
  first.reset();
  EXPECT_EQ(second.list.pop_front(second.processes), 2U);
  EXPECT_EQ(second.list.pop_front(second.processes), 1U);
}

}  // namespace
}  // namespace latchkey::test
