//! Who goes first under pressure.

use std::ops::{Index, IndexMut};

use crate::Tag;
use crate::plan::{Priority, Stamp, Weights};

/// The rank of a known caller that asks for far more than it used to. All such are equals.
pub(crate) const LAST_RANK: i32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Has a verified token or tier key, or a session that the app vouched for.
    Trusted,
    /// Was served before the pressure began, browses like a person, or solved a challenge.
    Known,
    #[default]
    Unknown,
    /// Behaves like a flood.
    Suspect,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Trusted, Self::Known, Self::Unknown, Self::Suspect];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trusted => "trusted",
            Self::Known => "known",
            Self::Unknown => "unknown",
            Self::Suspect => "suspect",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerClass<T>(pub [T; Class::ALL.len()]);

impl From<Weights> for PerClass<u32> {
    fn from(Weights { trusted, known, unknown, suspect }: Weights) -> Self {
        Self([trusted, known, unknown, suspect])
    }
}

impl<T> Index<Class> for PerClass<T> {
    type Output = T;

    fn index(&self, class: Class) -> &T {
        &self.0[class as usize]
    }
}

impl<T> IndexMut<Class> for PerClass<T> {
    fn index_mut(&mut self, class: Class) -> &mut T {
        &mut self.0[class as usize]
    }
}

/// What a caller has shown of itself. A browser that is refused is offered the next rung.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rung {
    #[default]
    Nothing,
    /// It returns Weir's cookie.
    Cookie,
    /// It loaded the waiting page's stylesheet.
    Renders,
    /// It was served in calm times, or has browsed at a person's pace.
    History,
    Solved,
    Verified,
}

/// A part of a class with a share of its own. A flood has one shape, so it fills one lane and
/// leaves the others to real users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Cheap requests that follow an admitted page.
    Assets,
    /// Is verified, or has a calm history on this pod.
    Regular,
    /// Belongs to a browser's visit, and is within its allowance.
    Visit,
    Solved,
    /// Has history by a single calm request.
    Paced,
    Renders,
    /// Belongs to a visit that only its address or a bare cookie shows.
    Calls,
    Cookie,
    /// The rest divide those who have shown nothing.
    Cheap,
    /// Its kind asks for no more than its share: a page that can wait, or anything else.
    LightPage,
    LightCall,
    /// Asks for something other than a page.
    Program,
    /// So does this, from a new address. Its kind is over its share, but is not the flood.
    HeavyCall,
    Returning,
    #[default]
    New,
}

impl Lane {
    pub(crate) const ALL: [Self; 15] = {
        use Lane::*;
        [
            Assets, Regular, Visit, Solved, Paced, Renders, Calls, Cookie, Cheap, LightPage,
            LightCall, Program, HeavyCall, Returning, New,
        ]
    };

    pub(crate) fn weight(self) -> f64 {
        match self {
            Self::Assets | Self::Regular => 16.0,
            Self::Visit | Self::Calls => 8.0,
            Self::Solved | Self::Paced | Self::Renders | Self::Cookie => 4.0,
            Self::Cheap | Self::LightCall => 4.0,
            Self::LightPage => 2.0,
            Self::Program | Self::HeavyCall | Self::Returning | Self::New => 1.0,
        }
    }
}

/// How much strangers ask for, of one kind of request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Crowding {
    /// No more than its share.
    Light,
    Heavy,
    /// More than the whole pod can serve, or most of what strangers ask for.
    Flood,
}

/// The rungs as the line tells them apart. Each has a line of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// Anything but a page that reloads by itself.
    Calls,
    Cookie,
    Renders,
    Solved,
}

impl Tier {
    pub(crate) const ALL: [Self; 4] = [Self::Calls, Self::Cookie, Self::Renders, Self::Solved];

    pub(crate) fn of(rung: Rung) -> Self {
        match rung {
            Rung::Nothing | Rung::Cookie => Self::Cookie,
            Rung::Renders | Rung::History => Self::Renders,
            Rung::Solved | Rung::Verified => Self::Solved,
        }
    }

    /// For a page.
    pub(crate) fn lower(self) -> Self {
        if self == Self::Solved { Self::Renders } else { Self::Cookie }
    }
}

/// How a request stands to the line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Footing {
    /// The line is not for it.
    Free,
    /// It is within a visit. Newcomers wait while those who keep a person's pace have to.
    Inside {
        is_paced: bool,
    },
    /// It has a visit, but has used up its allowance or has yet to show that it is a browser. It
    /// needs no place, and waits while this tier or a higher one has a line.
    Beside(Tier),
    Outside(Newcomer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Newcomer {
    pub(crate) tier: Tier,
    /// Those of its cookies.
    pub(crate) name: Option<u64>,
    pub(crate) solution: Option<u64>,
    pub(crate) came: Option<Stamp>,
    /// It is a browser that has come back from a refusal.
    pub(crate) is_back: bool,
    /// The seconds after which it would come again, if there is no line.
    pub(crate) reload_after: u8,
    /// The visitors that it counts as, and that the census expected it as. Neither is over 1.
    pub(crate) weight: f64,
    pub(crate) was_expected: f64,
    pub(crate) crowding: Option<Crowding>,
}

/// Where a request stands in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Position {
    pub(crate) class: Class,
    pub(crate) lane: Lane,
    pub(crate) priority: Priority,
    /// Within a priority, the lowest is served first and evicted last.
    pub(crate) rank: i32,
    /// Only regulars and verified callers have one.
    pub(crate) flow: Option<Flow>,
}

impl Position {
    /// Its caller is known, and asks for far more than it used to.
    pub(crate) fn is_eager(&self) -> bool {
        self.flow.is_some() && self.rank >= LAST_RANK
    }
}

/// One caller's requests with one key. The keys of a caller only divide its share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Flow {
    pub(crate) caller: Member,
    pub(crate) key: Member,
    /// It asks for more than the whole pod can serve, at this priority or a higher one.
    pub(crate) is_runaway: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) id: u64,
    /// The share of the seats that it may hold and keep its rank.
    pub(crate) part: f32,
}

/// What a request is to the real user who may have made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// With the waiting pages that it has had.
    Page(u8),
    /// Its caller has shown nothing yet, and may as well be a bot.
    StrangersPage,
    Asset,
    /// A script's or a new program's call, which belongs to no page.
    Fetch,
    Call(Priority, Option<Tenant>),
}

/// Who is behind a call, where the policy names a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenant {
    Known(Tag),
    /// All keys that calm times have not shown.
    New,
}

impl Need {
    pub(crate) fn is_call(self) -> bool {
        matches!(self, Self::Call(..))
    }
}
